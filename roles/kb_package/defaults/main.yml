---
kb_package_precompile: kbvault
kb_package_with_keeper: true
