"""Named waits, each with a deadline."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from kbfleet.errors import DeadlineError, KbfleetError

T = TypeVar("T")


@dataclass(frozen=True)
class Clock:
    patience: float = 1
    pace: float = 1  # real seconds in one second of pause; below 1 only against a simulated Proxmox
    cancelled: threading.Event = field(default_factory=threading.Event)

    def pause(self, seconds: float) -> None:
        if self.cancelled.wait(max(0, seconds) * self.pace):
            raise KbfleetError("Interrupted.", "Run `kbfleet apply` to take up the rest.")

    def since(self, moment: float) -> float:
        """Count the seconds of pause that have gone by since a reading of time.monotonic()."""
        return (time.monotonic() - moment) / self.pace

    def wait_for(
        self,
        what: str,
        attempt: Callable[[], T | None],
        *,
        seconds: float,
        every: float = 1,
        tolerate: type[KbfleetError] | tuple[type[KbfleetError], ...] = (),
        hint: str = "On a slow machine, raise `limits.patience` in the fleet file.",
    ) -> T:
        """Call `attempt` until it gives a true value. Pauses start short and grow to `every`."""
        allowed = seconds * self.patience
        deadline = time.monotonic() + allowed
        gap = every / 8
        while True:
            last_error = ""
            try:
                if result := attempt():
                    return result
            except tolerate as error:
                last_error = f" Last answer: {error.message}"
            if time.monotonic() > deadline:
                raise DeadlineError(f"Gave up waiting for {what} after {allowed:.0f} s.{last_error}", hint)
            self.pause(gap)
            gap = min(every, gap * 1.5)
