---
- name: Set up the nodes and the agents
  ansible.builtin.import_playbook: ../ansible/site.yml
