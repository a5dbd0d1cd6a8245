---
kb_agent_base_user: agent
kb_agent_base_git: true
