---
- name: Create the container
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Build a Debian system and boot it
      ansible.builtin.command: ./container.sh up
      changed_when: true
