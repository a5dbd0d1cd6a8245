---
argument_specs:
  main:
    short_description: Install agent programs and Debian packages
    options:
      kb_program_names:
        description: The programs to install.
        type: list
        elements: str
        choices: [claude-code, openclaw, hermes, codex, gemini]
        default: []
      kb_program_packages:
        description: Debian packages to install.
        type: list
        elements: str
        default: []
      kb_program_cached_packages:
        description: Debian packages to download only, so that a clone can install them with no network.
        type: list
        elements: str
        default: []
