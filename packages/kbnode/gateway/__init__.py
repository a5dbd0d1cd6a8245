"""The gateway: it runs on a node, and adds the real key to the calls of agents that hold none."""
