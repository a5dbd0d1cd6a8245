"""The history: every accepted version in Git, and the ways of going back."""
