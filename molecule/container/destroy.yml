---
- name: Destroy the container
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Stop the container and delete its files
      ansible.builtin.command: ./container.sh down
      changed_when: true
