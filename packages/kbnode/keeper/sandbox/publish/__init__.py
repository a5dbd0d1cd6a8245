"""What the keeper writes for others to read: `_workspace/`, the task and usage logs, and its status."""
