"""What `kbfleet init --ssh` learns and makes."""
