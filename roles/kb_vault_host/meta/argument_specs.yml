---
argument_specs:
  main:
    short_description: Serve vaults over NFSv4 only, before the guests start
    options:
      kb_vault_host_disable_nfsv3:
        description: Consent to turn NFSv3 off on a host whose other exports may rely on it.
        type: bool
        default: false
      kb_vault_host_extra_packages:
        description: More Debian packages, such as restic for scheduled backups.
        type: list
        elements: str
        default: []
