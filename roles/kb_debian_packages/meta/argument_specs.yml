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
