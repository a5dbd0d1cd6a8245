---
- name: Create a bare Proxmox node
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  tasks:
    - name: Stop here for a fleet that was given
      ansible.builtin.meta: end_play
      when: not has_own_lab

    - name: Look for a lab that is already running
      ansible.builtin.command:
        argv: "{{ kbfleet + ['lab', 'status', '--json'] }}"
      register: lab
      changed_when: false
      failed_when: lab.rc not in [0, 3]

    - name: Leave someone else's lab alone
      ansible.builtin.fail:
        msg: A lab is running. Set KBFLEET_FILE to test its fleet, or stop it with `kbfleet lab down`.
      when: (lab.stdout | from_json).running

    - name: Make the folder of the fleet file
      ansible.builtin.file:
        path: "{{ fleet_file | dirname }}"
        state: directory
        mode: "0755"

    - name: Start the lab
      ansible.builtin.command:
        argv: "{{ kbfleet + ['lab', 'up', '--file', fleet_file] }}"
      changed_when: true
