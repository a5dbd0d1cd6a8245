"""What runs as root on a node, outside the sandbox. It never parses a note."""
