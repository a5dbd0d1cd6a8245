---
galaxy_info:
  author: kbfleet
  description: Register the vault server with a user's agent programs
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
