---
argument_specs:
  main:
    short_description: Register the vault server with a user's agent programs
    description:
      - Runs C(kb connect) as the user, which keeps their own settings and comments.
      - Needs root, and the C(kb) command. The agent programs may be installed later.
    options:
      kb_mcp_clients_names:
        description: The programs that get the entry. Every other one loses it.
        type: list
        elements: str
        choices: [claude-code, openclaw, hermes, codex, gemini]
        default: [claude-code]
      kb_mcp_clients_user:
        description: The account that runs the agent.
        type: str
        default: agent
      kb_mcp_clients_vault:
        description: The absolute path of the vault. The default is C(/home/USER/kb).
        type: str
      kb_mcp_clients_unattended:
        description: Whether the agent may call the vault's tools without a prompt.
        type: bool
        default: true
      kb_mcp_clients_command:
        description: The absolute path of the C(kb) command.
        type: str
        default: /usr/local/bin/kb
