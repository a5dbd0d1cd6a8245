---
argument_specs:
  main:
    short_description: Install the gateway, which adds keys to the agents' calls
    description: Run kb_package first. `kbfleet apply` starts an instance for each fleet that needs one.
