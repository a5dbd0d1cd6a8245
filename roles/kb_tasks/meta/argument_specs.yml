---
argument_specs:
  main:
    short_description: Install the task service, which keeps the queues
    description: Run kb_package first. `kbfleet apply` starts an instance for each fleet that needs one.
