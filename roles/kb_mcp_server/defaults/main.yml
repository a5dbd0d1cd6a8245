---
kb_mcp_server_user: agent
kb_mcp_server_vault: /home/{{ kb_mcp_server_user }}/kb
kb_mcp_server_require_mount: true
