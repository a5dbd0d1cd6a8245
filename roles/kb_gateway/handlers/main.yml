---
# The module takes no pattern of units.
- name: Restart the running gateways  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: systemctl daemon-reload && systemctl try-restart 'kb-gateway@*.service'
  changed_when: true
