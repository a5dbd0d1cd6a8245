"""The control socket, and the operations that operators and people ask for through it."""
