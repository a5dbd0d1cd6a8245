"""What runs an agent's program on its VM: an adapter for each program, and the runner of a task."""
