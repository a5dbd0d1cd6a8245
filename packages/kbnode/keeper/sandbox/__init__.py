"""What runs in the keeper's systemd sandbox: all the code on a node that reads what guests wrote."""
