---
galaxy_info:
  author: kbfleet
  description: An NFSv4-only server for vaults, up before the guests
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
