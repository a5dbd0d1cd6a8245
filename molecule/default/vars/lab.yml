---
has_own_lab: "{{ not lookup('ansible.builtin.env', 'GIVEN_FLEET_FILE') }}"
fleet_file: "{{ lookup('ansible.builtin.env', 'KBFLEET_FILE') }}"
kbfleet: ["{{ ansible_playbook_python }}", -m, kbfleet]
