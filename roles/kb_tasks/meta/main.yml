---
galaxy_info:
  author: kbfleet
  description: Install the task service, which keeps the queues
  license: Apache-2.0
  min_ansible_version: "2.19"
  platforms:
    - name: Debian
      versions: [bookworm, trixie]
