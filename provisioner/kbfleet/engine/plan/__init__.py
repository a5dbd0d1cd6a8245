"""Planning: pure functions from the fleet file and the observed world to a list of steps."""
