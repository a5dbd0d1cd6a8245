---
galaxy_info:
  author: kbfleet
  description: Install an archive that the controller packs
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
