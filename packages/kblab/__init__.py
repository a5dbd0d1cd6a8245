"""A Proxmox stand-in that boots real VMs."""
