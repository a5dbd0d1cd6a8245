---
kb_mcp_clients_names: [claude-code]
kb_mcp_clients_user: agent
kb_mcp_clients_vault: /home/{{ kb_mcp_clients_user }}/kb
kb_mcp_clients_unattended: true
kb_mcp_clients_command: /usr/local/bin/kb
