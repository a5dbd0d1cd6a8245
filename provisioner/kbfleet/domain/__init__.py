"""Plain values: what was observed, what the nodes remember, and what should be."""
