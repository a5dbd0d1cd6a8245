"""What the provisioner knows of the programs on nodes and VMs. Importing this package loads nothing else."""

CLIENT_NAMES = ("claude-code", "openclaw", "hermes", "codex", "gemini")
