---
- name: Ask for the target's Python and its release in {{ kb_archive_home }}
  ansible.builtin.command:
    argv: [/usr/bin/python3, -IS, "-", describe, "{{ kb_archive_home }}"]
    stdin: "{{ lookup('ansible.builtin.file', 'install.py') }}"
  register: __kb_archive_target
  changed_when: false
  check_mode: false

- name: Fetch and pack on the controller, unless the target has {{ kb_archive_name }}
  vars:
    __kb_archive_found: "{{ __kb_archive_target.stdout.split() }}"
  ansible.builtin.command:
    argv: >-
      {{ [ansible_playbook_python, '-m', 'kbfleet.ansible.pack', '--unless=' ~ __kb_archive_found[2], '--',
          kb_archive_kind, kb_archive_name, __kb_archive_found[0], __kb_archive_found[1]] }}
    expand_argument_vars: false
  delegate_to: localhost
  become: false
  register: __kb_archive_packed
  changed_when: false
  check_mode: false

- name: Publish its release
  ansible.builtin.set_fact:
    kb_archive_release: "{{ (__kb_archive_packed.stdout | from_json).release }}"
    __kb_archive_file: "{{ (__kb_archive_packed.stdout | from_json).archive | default('') }}"

- name: Send the archive to {{ kb_archive_home }}
  ansible.builtin.copy:
    src: "{{ __kb_archive_file }}"
    dest: "{{ kb_archive_home }}/incoming/"
    owner: root
    group: root
    mode: "0644"
    directory_mode: "0755"
  when: __kb_archive_file | length > 0

- name: Unpack, try and switch to the release in {{ kb_archive_home }}
  ansible.builtin.command:
    argv: >-
      {{ ['/usr/bin/python3', '-IS', '-', 'install', kb_archive_home, __kb_archive_file | basename,
          kb_archive_release, kb_archive_unit] + kb_archive_trial_arguments }}
    stdin: "{{ lookup('ansible.builtin.file', 'install.py') }}"
  when: __kb_archive_file | length > 0
  changed_when: true
