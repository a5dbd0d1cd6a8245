---
argument_specs:
  main:
    short_description: Serve vaults over NFSv4 only, before the guests start
    options:
      kb_vault_host_disable_nfsv3:
        description: Consent to turn NFSv3 off on a node whose other exports may rely on it.
        type: bool
        default: false
