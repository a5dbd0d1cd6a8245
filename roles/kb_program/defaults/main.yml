---
kb_program_names: []
kb_program_packages: []
kb_program_cached_packages: []
