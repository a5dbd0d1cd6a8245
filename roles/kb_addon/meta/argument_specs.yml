---
argument_specs:
  main:
    short_description: Install optional software that the controller fetches and checks
    description: kbfleet must be installed in the Python that runs Ansible.
    options:
      kb_addon_name:
        description: An agent program, or `gateway` for the gateway's libraries.
        type: str
        required: true
