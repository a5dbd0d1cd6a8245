---
kb_agent_base_user: agent
