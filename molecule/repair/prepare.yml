---
- name: Undo the roles' work
  hosts: vault_hosts:agents[0]
  gather_facts: false
  vars_files: [vars/undone.yml]
  tasks:
    - name: Stop the vault service
      ansible.builtin.systemd_service:
        name: kbvault
        state: stopped
        enabled: false
      when: "'agents' in group_names"

    - name: Remove their files
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: "{{ undone_files }}"
