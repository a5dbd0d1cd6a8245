---
- name: Check that the dry run changed nothing
  hosts: vault_hosts:agents[0]
  gather_facts: false
  vars_files: [vars/undone.yml]
  tasks:
    - name: Look for the removed files
      ansible.builtin.stat:
        path: "{{ item }}"
      loop: "{{ undone_files }}"
      register: found
      failed_when: found.stat.exists
