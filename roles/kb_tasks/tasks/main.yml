---
# The keepers know it by this uid.
- name: Make the task service's account
  ansible.builtin.user:
    name: kb-tasks
    uid: 69999
    system: true
    home: /nonexistent
    create_home: false
    shell: /usr/sbin/nologin

- name: Install its libraries, which are the gateway's
  ansible.builtin.include_role:
    name: kb_addon
  vars:
    kb_addon_name: gateway

- name: Install its units
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: /etc/systemd/system/{{ item }}
    owner: root
    group: root
    mode: "0644"
  loop: [kb-tasks@.service, kb-schedule@.service]
  notify: Restart the running task services
