---
- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true
  # Installing the server has reloaded systemd already.
  when: "'nfs-kernel-server' not in kb_debian_packages_missing"
