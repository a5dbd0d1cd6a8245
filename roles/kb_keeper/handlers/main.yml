---
# The module takes no pattern of units.
- name: Restart the running keepers  # noqa: command-instead-of-module
  ansible.builtin.shell:
    cmd: systemctl daemon-reload && systemctl try-restart 'kb-keeper@*.service'
  changed_when: true
