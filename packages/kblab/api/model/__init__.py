"""The cluster's state and rules, with no knowledge of HTTP."""
