"""The fleet file: its model, and reading and editing it."""
