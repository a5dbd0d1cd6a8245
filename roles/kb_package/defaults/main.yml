---
kb_package_precompile: kbvault
kb_package_with_keeper: true
kb_package_with_server: true
