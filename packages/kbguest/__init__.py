"""What runs an agent's program on its VM: its setup, its adapter, reminders, and the runner of a task."""
