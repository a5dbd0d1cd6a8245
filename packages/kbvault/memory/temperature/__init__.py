"""Which notes are hot, and what that changes in searches and index pages."""
