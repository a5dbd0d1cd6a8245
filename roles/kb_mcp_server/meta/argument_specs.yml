---
argument_specs:
  main:
    short_description: Run the resident MCP vault service
    description: Run kb_package first.
    options:
      kb_mcp_server_user:
        description: The account that the service runs under, and the only one that can talk to it.
        type: str
        default: agent
      kb_mcp_server_vault:
        description: The folder of notes.
        type: str
        default: /home/{{ kb_mcp_server_user }}/kb
      kb_mcp_server_require_mount:
        description: Refuse to answer while nothing is mounted on that folder.
        type: bool
        default: true
