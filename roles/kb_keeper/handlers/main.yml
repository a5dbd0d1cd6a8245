---
- name: Restart the running keepers
  ansible.builtin.shell:
    cmd: systemctl daemon-reload && systemctl try-restart 'kb-keeper@*.service'
  changed_when: true
