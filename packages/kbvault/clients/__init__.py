"""Registers the vault server with agent programs."""

CLIENT_NAMES = ("claude-code", "openclaw", "hermes", "codex", "gemini")
