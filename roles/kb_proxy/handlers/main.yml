---
# The module takes no pattern of units.
- name: Restart the running proxies  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: systemctl daemon-reload && systemctl try-restart 'kb-proxy@*.service'
  changed_when: true
