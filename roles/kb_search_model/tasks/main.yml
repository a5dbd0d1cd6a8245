---
- name: Ask for the target's Python and its search model
  ansible.builtin.command:
    argv:
      - /usr/bin/python3
      - -IS
      - -c
      - |
        import os, sys
        current = "/opt/kbsearch/current"
        release = os.path.basename(os.path.realpath(current)) if os.path.isdir(current) else "none"
        print("%d.%d" % sys.version_info[:2], os.uname().machine, release)
  register: __kb_search_model_target
  changed_when: false
  check_mode: false

- name: Fetch and pack the model on the controller, unless the target has it
  ansible.builtin.command:
    argv: >-
      {{ [ansible_playbook_python, '-m', 'kbfleet.ansible.search_model',
          '--unless=' ~ __kb_search_model_target.stdout.split()[2], '--']
         + __kb_search_model_target.stdout.split()[:2] + [kb_search_model_name] }}
    expand_argument_vars: false
  delegate_to: localhost
  become: false
  register: __kb_search_model_packed
  changed_when: false
  check_mode: false

- name: Install the model
  vars:
    __kb_search_model_wanted: "{{ __kb_search_model_packed.stdout | from_json }}"
  when: __kb_search_model_wanted.archive is defined
  block:
    - name: Send the model
      ansible.builtin.copy:
        src: "{{ __kb_search_model_wanted.archive }}"
        dest: /opt/kbsearch/incoming/
        owner: root
        group: root
        mode: "0644"
        directory_mode: "0755"

    - name: Unpack the model, switch to it and restart the vault service
      ansible.builtin.command:
        argv:
          - /usr/bin/python3
          - -IS
          - "-"
          - /opt/kbsearch/incoming/{{ __kb_search_model_wanted.archive | basename }}
          - "{{ __kb_search_model_wanted.release }}"
        stdin: "{{ lookup('ansible.builtin.file', 'install.py') }}"
      changed_when: true
