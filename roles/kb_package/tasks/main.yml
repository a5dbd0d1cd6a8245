---
- name: Ask for the target's Python and its release of kb
  ansible.builtin.command:
    argv:
      - /usr/bin/python3
      - -IS
      - -c
      - |
        import os, sys
        kb = os.path.realpath("/usr/local/bin/kb")
        print("%d.%d" % sys.version_info[:2], os.uname().machine, kb if os.path.exists(kb) else "none")
  register: __kb_package_target
  changed_when: false
  check_mode: false

- name: Name the release that it should have
  ansible.builtin.command:
    argv: "{{ __kb_package_bundle + ['--'] + __kb_package_target.stdout.split()[:2] }}"
  delegate_to: localhost
  become: false
  register: __kb_package_wanted
  changed_when: false
  check_mode: false

- name: Publish its digest
  ansible.builtin.set_fact:
    kb_package_digest: "{{ (__kb_package_wanted.stdout | from_json).digest }}"
    kb_package_release: "{{ (__kb_package_wanted.stdout | from_json).release }}"

- name: Install that release
  when: __kb_package_target.stdout.split()[2] != '/opt/kbvault/' ~ kb_package_release ~ '/kb'
  block:
    - name: Pack it on the controller
      ansible.builtin.command:
        argv: "{{ __kb_package_bundle + ['--build', '--'] + __kb_package_target.stdout.split()[:2] }}"
      delegate_to: localhost
      become: false
      register: __kb_package_packed
      changed_when: false
      check_mode: false

    - name: Send it
      ansible.builtin.copy:
        src: "{{ (__kb_package_packed.stdout | from_json).archive }}"
        dest: /opt/kbvault/incoming/
        owner: root
        group: root
        mode: "0644"
        directory_mode: "0755"

    - name: Unpack it and switch to it
      ansible.builtin.command:
        argv:
          - /usr/bin/python3
          - -IS
          - "-"
          - /opt/kbvault/incoming/{{ (__kb_package_packed.stdout | from_json).archive | basename }}
          - "{{ kb_package_release }}"
          - "{{ kb_package_precompile }}"
        stdin: "{{ lookup('ansible.builtin.file', 'install.py') }}"
      changed_when: true
