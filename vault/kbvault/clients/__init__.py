"""Registers the vault server with agent programs."""
