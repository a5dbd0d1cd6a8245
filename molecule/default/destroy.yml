---
- name: Stop the lab that this scenario started
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  tasks:
    - name: Stop here for a fleet that was given, or if no lab was started
      ansible.builtin.meta: end_play
      when: not (has_own_lab and fleet_file is file)

    - name: Ask which lab is running
      ansible.builtin.command:
        argv: "{{ kbfleet + ['lab', 'status', '--json'] }}"
      register: lab
      changed_when: false
      failed_when: lab.rc not in [0, 3]

    - name: Stop it, unless it is a later one of someone else's
      ansible.builtin.command:
        argv: "{{ kbfleet + ['lab', 'down'] }}"
      changed_when: true
      when: (lab.stdout | from_json).fingerprint | default('') in lookup('ansible.builtin.file', fleet_file)

    - name: Remove its fleet file
      ansible.builtin.file:
        path: "{{ fleet_file }}"
        state: absent
