---
agents:
  hosts:
    container:
      ansible_user: root
      ansible_pipelining: true
      ansible_python_interpreter: /usr/bin/python3
      ansible_ssh_common_args: -F /var/lib/kblab-container/ssh_config
      kb_mcp_server_require_mount: false
      kb_mcp_clients_names: [claude-code, codex]
      kbfleet_template_roles: []
      kbfleet_agent_roles: []
