---
# The module takes no pattern of units.
- name: Restart the running task services  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: systemctl daemon-reload && systemctl try-restart 'kb-tasks@*.service'
  changed_when: true
