---
- name: Build the fleet
  hosts: localhost
  gather_facts: false
  vars_files: [vars/lab.yml]
  tasks:
    - name: Run the roles on the bare node and the stock image, and clone the agents
      ansible.builtin.command:
        argv: "{{ kbfleet + ['apply', '--yes', '--allow', 'firewall,sdn', '--json'] }}"
      register: applied
      changed_when: applied.rc == 0 and (applied.stdout | from_json).changed
      when: has_own_lab

    - name: Learn of the new machines
      ansible.builtin.meta: refresh_inventory

- name: Run every role on every machine
  ansible.builtin.import_playbook: ../../ansible/site.yml
