"""The task service: each workspace's queue, with its inputs and results. It holds no key."""
