---
galaxy_info:
  author: kbfleet
  description: The systemd units of the keeper, which guards each vault
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
