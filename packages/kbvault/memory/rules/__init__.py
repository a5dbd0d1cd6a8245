"""The rules on sections, tasks and lifetimes. Pure functions."""
