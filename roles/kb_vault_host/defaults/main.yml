---
kb_vault_host_disable_nfsv3: false
