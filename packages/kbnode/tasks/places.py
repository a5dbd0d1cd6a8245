"""Where a fleet's task service keeps things. The relay loads this, so it imports little."""

import os
from pathlib import Path


class TaskPlaces:
    def __init__(self, fleet: str) -> None:
        root = Path(os.environ.get("KBFLEET_ROOT", "/"))
        self.fleet = fleet
        self.address = root / "etc/kbfleet/services" / fleet / "tasks.json"
        self.descriptions = self.address.with_suffix("")
        self.exports = root / "etc/exports.d"
        self.queues = root / "var/lib/kb-tasks" / fleet
        self.socket = root / "run/kb-tasks" / fleet / "control.sock"
        self.running = root / "run/kb-tasks-running" / fleet  # for the gateway, and there through a stop
        self.counts_socket = root / "run/kb-gateway" / fleet / "counts.sock"

    def has_queue(self, workspace: str) -> bool:
        return (self.descriptions / f"{workspace}.json").exists()
