"""Keyword search: from a question to ranked notes."""
