---
__kb_package_bundle:
  - "{{ ansible_playbook_python }}"
  - -m
  - kbfleet.ansible.bundle
  - --kind={{ ("both" if kb_package_with_server else "node") if kb_package_with_keeper else "guest" }}
