---
- name: Install the units
  ansible.builtin.template:
    src: "{{ item }}.j2"
    dest: /etc/systemd/system/{{ item }}
    owner: root
    group: root
    mode: "0644"
  loop:
    - kb-keeper@.service
    - kb-backup@.service
    - kb-backup@.timer
    - kb-rbd-up.service
    - kb-rbd-down.service
  notify: Restart the running keepers

- name: Install restic
  ansible.builtin.include_role:
    name: kb_debian_packages
  vars:
    kb_debian_packages_names: [restic]
  when: kb_keeper_restic
