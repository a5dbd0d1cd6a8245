---
argument_specs:
  main:
    short_description: Install a private Squid for egress by domain
    description: >-
      A Squid that is already installed is left as it is. `kbfleet apply` starts an instance for each fleet
      that needs one.
