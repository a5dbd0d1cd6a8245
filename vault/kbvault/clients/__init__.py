"""Registers the vault server with agent programs. Importing this package loads nothing else."""

CLIENT_NAMES = ("claude-code", "openclaw", "hermes", "codex", "gemini")
