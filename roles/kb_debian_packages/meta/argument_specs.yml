---
argument_specs:
  main:
    short_description: Install Debian packages, even where one repository refuses to update
    options:
      kb_debian_packages_names:
        description: The packages that must be installed.
        type: list
        elements: str
        required: true
      kb_debian_packages_cache:
        description: A folder of downloaded packages, which is tried first, with no network.
        type: str
        default: ""
