"""What the provisioner knows of the programs on nodes and VMs."""
