"""Proves the isolation of a live fleet with harmless probes from inside its VMs."""
