"""Helpers that know nothing of fleets."""
