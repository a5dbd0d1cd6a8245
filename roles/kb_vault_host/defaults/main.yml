---
kb_vault_host_disable_nfsv3: false
kb_vault_host_extra_packages: []
