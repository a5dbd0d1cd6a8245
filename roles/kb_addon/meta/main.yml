---
galaxy_info:
  author: kbfleet
  description: Install optional software that the controller fetches and checks
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
