---
- name: Ask for the target's Python and its release of {{ kb_addon_name }}
  ansible.builtin.command:
    argv:
      - /usr/bin/python3
      - -IS
      - -c
      - |
        import os, sys
        release = os.readlink(sys.argv[1]) if os.path.isdir(sys.argv[1]) else "none"
        print("%d.%d" % sys.version_info[:2], os.uname().machine, release)
      - /opt/kbfleet/{{ kb_addon_name }}/current
  register: __kb_addon_target
  changed_when: false
  check_mode: false

- name: Fetch and pack on the controller, unless the target has {{ kb_addon_name }}
  vars:
    __kb_addon_found: "{{ __kb_addon_target.stdout.split() }}"
  ansible.builtin.command:
    argv: >-
      {{ [ansible_playbook_python, '-m', 'kbfleet.ansible.addons', '--unless=' ~ __kb_addon_found[2], '--',
          __kb_addon_found[0], __kb_addon_found[1], kb_addon_name] }}
    expand_argument_vars: false
  delegate_to: localhost
  become: false
  register: __kb_addon_packed
  changed_when: false
  check_mode: false

- name: Publish its release
  ansible.builtin.set_fact:
    kb_addon_release: "{{ (__kb_addon_packed.stdout | from_json).release }}"
    __kb_addon_archive: "{{ (__kb_addon_packed.stdout | from_json).archive | default('') }}"

- name: Send {{ kb_addon_name }}
  ansible.builtin.copy:
    src: "{{ __kb_addon_archive }}"
    dest: /opt/kbfleet/{{ kb_addon_name }}/incoming/
    owner: root
    group: root
    mode: "0644"
    directory_mode: "0755"
  when: __kb_addon_archive | length > 0

- name: Unpack, try and switch to {{ kb_addon_name }}
  ansible.builtin.command:
    argv:
      - /usr/bin/python3
      - -IS
      - "-"
      - /opt/kbfleet/{{ kb_addon_name }}/incoming/{{ __kb_addon_archive | basename }}
      - "{{ kb_addon_release }}"
    stdin: "{{ lookup('ansible.builtin.file', 'install.py') }}"
  when: __kb_addon_archive | length > 0
  changed_when: true
