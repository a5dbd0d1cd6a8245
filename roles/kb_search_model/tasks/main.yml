---
- name: Install the model, and restart the vault service
  ansible.builtin.include_role:
    name: kb_archive
  vars:
    kb_archive_kind: model
    kb_archive_name: "{{ kb_search_model_name }}"
    kb_archive_home: /opt/kbsearch
    kb_archive_unit: kbvault.service
