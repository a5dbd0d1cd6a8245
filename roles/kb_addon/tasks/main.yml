---
- name: Install {{ kb_addon_name }}
  ansible.builtin.include_role:
    name: kb_archive
  vars:
    kb_archive_kind: addon
    kb_archive_name: "{{ kb_addon_name }}"
    kb_archive_home: /opt/kbfleet/{{ kb_addon_name }}

- name: Publish its release
  ansible.builtin.set_fact:
    kb_addon_release: "{{ kb_archive_release }}"
