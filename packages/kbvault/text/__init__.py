"""Comparing, formatting and translating text."""
