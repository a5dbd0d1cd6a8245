"""What runs on a Proxmox node: the keeper of each vault, the gateway and the task service."""
