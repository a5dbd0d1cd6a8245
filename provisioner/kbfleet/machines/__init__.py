"""The operating systems of nodes and VMs, reached over SSH."""
