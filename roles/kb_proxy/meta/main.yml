---
galaxy_info:
  author: kbfleet
  description: Install a private Squid for egress by domain
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
