---
kb_debian_packages_cache: ""
