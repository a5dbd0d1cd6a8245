---
argument_specs:
  main:
    short_description: Prepare a stock Debian cloud image to run an agent
    options:
      kb_agent_base_user:
        description: The unprivileged account that the agent runs under.
        type: str
        default: agent
      kb_agent_base_git:
        description: Whether to install git, which tasks with a repository need.
        type: bool
        default: true
