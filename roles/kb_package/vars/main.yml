---
__kb_package_bundle:
  - "{{ ansible_playbook_python }}"
  - -m
  - kbfleet.ansible.bundle
  - --keeper={{ "yes" if kb_package_with_keeper else "no" }}
