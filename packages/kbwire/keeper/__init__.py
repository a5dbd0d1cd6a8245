"""The keeper's contracts: its protocol, its workspace description and its backup format."""
