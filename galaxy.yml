---
namespace: kbfleet
name: fleet
version: 0.2.0
readme: README.md
authors: [The kbfleet authors]
description: One shared Markdown memory for AI agents in Proxmox VMs
license: [Apache-2.0]
tags: [infrastructure, linux, proxmox]
# The Python packages come in the wheel. Fleet files, tokens and backups may lie in a clone too.
build_ignore:
  - .*
  - "*.bak"
  - "*.lock"
  - "*.tar"
  - "*.toml"
  - "*token*"
  - ansible.cfg
  - bench
  - build
  - dist
  - examples
  - fleet.yml
  - inventory
  - molecule
  - packages
  - provisioner
  - scripts
  - templates
  - tests
