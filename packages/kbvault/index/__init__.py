"""The local index of a vault, and how it is kept fresh. It can always be deleted."""
