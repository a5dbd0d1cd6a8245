---
kb_package_precompile: kbvault
