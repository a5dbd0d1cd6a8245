"""What kbfleet gives Ansible: the inventory, variables and archives, and the playbook's run."""
