"""Where things are in a vault, and what they may be called. Pure functions."""
