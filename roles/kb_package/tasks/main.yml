---
- name: Install kb
  ansible.builtin.include_role:
    name: kb_archive
  vars:
    kb_archive_kind: package
    kb_archive_name: "{{ ('both' if kb_package_with_server else 'node') if kb_package_with_keeper else 'guest' }}"
    kb_archive_home: /opt/kbvault
    kb_archive_trial_arguments: ["{{ kb_package_precompile }}"]

- name: Publish its digest
  ansible.builtin.set_fact:
    kb_package_digest: "{{ kb_archive_release.split('-') | first }}"
    kb_package_release: "{{ kb_archive_release }}"
