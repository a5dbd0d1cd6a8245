---
kb_keeper_restic: false
kb_keeper_package_digest: "{{ kb_package_digest }}"
