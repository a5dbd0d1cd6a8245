"""The `kbfleet` command."""
