---
galaxy_info:
  author: kbfleet
  description: Installs Debian packages, even where one repository refuses to update
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
