"""The demo: a fleet on the lab, and the scenario played on it."""
