"""What runs on a Proxmox node: the keeper of each vault, and the gateway."""
