---
galaxy_info:
  author: kbfleet
  description: The kb command, from hash-locked wheels
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
