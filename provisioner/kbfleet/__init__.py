"""Provision agent VMs on Proxmox around one shared vault per workspace."""
