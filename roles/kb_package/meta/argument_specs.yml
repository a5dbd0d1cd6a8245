---
argument_specs:
  main:
    short_description: Install the kb command from hash-locked wheels fetched by the controller
    description: Sets the fact kb_package_digest. kbfleet must be installed in the Python that runs Ansible.
    options:
      kb_package_precompile:
        description: The package whose modules, with all that they import, are compiled at install time.
        type: str
        default: kbvault
      kb_package_with_keeper:
        description: Whether to include the keeper, which only nodes run. Without it, a change to the keeper is no upgrade.
        type: bool
        default: true
      kb_package_with_server:
        description: >-
          Whether to include search and the MCP server beside the keeper. Without them, a change to search is no upgrade.
        type: bool
        default: true
