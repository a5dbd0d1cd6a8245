---
- name: Restart the vault service
  ansible.builtin.systemd_service:
    name: kbvault
    daemon_reload: true
    enabled: true
    state: restarted
  when: not ansible_check_mode
