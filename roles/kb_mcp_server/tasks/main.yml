---
- name: Make the settings folder
  ansible.builtin.file:
    path: /etc/kbvault
    state: directory
    owner: root
    group: root
    mode: "0755"

- name: Write the settings
  ansible.builtin.template:
    src: settings.json.j2
    dest: /etc/kbvault/settings.json
    owner: root
    group: root
    mode: "0644"
  notify: Restart the vault service

- name: Write the unit
  ansible.builtin.template:
    src: kbvault.service.j2
    dest: /etc/systemd/system/kbvault.service
    owner: root
    group: root
    mode: "0644"
  register: __kb_mcp_server_unit
  notify: Restart the vault service

# When the unit has changed, the handler does this and more.
- name: Run the vault service
  ansible.builtin.systemd_service:
    name: kbvault
    enabled: true
    state: started
  when: __kb_mcp_server_unit is not changed
