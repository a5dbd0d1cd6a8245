"""The Proxmox API: the client, and the formats of its values."""
