"""Moving finished text to its archive."""
