---
galaxy_info:
  author: kbfleet
  description: The embedding model of hybrid search, and its runtime
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
