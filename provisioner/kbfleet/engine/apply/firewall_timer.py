"""Waiting for Proxmox to put a firewall change into force."""

import time

from kbfleet.domain.firewall import FIREWALL_DELAY
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.util.clock import Clock


class FirewallTimer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # An earlier run may have written to a firewall a moment before this one looked.
        self._writes = {"": time.monotonic()}

    def note_write(self, address: str = "") -> None:
        """Record a change to the firewall of one VM or, with no address, one that concerns every VM."""
        self._writes[address] = time.monotonic()

    def wait(self, address: str, track: Tracker) -> None:
        """Pause until a full cycle of the firewall has passed since the last change for this VM."""
        written = max(self._writes[""], self._writes.get(address, 0))
        if (left := FIREWALL_DELAY - self._clock.since(written)) > 0:
            track.phase("waiting for the firewall")
            self._clock.pause(left)
