---
- name: Make the gateway's account
  ansible.builtin.user:
    name: kb-gateway
    system: true
    home: /nonexistent
    create_home: false
    shell: /usr/sbin/nologin

- name: Install its libraries
  ansible.builtin.include_role:
    name: kb_addon
  vars:
    kb_addon_name: gateway

- name: Install its unit
  ansible.builtin.template:
    src: kb-gateway@.service.j2
    dest: /etc/systemd/system/kb-gateway@.service
    owner: root
    group: root
    mode: "0644"
  notify: Restart the running gateways
