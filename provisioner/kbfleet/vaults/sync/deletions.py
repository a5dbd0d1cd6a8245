"""When a sync would delete so many notes that a person must agree first."""

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass, field

_MANY = 10
_MANY_IN_A_SMALL_VAULT = 3  # if that is at least half of it
_COUNTED_SECONDS = 3600


class Side(enum.StrEnum):
    """Where notes would be deleted."""

    VAULT = "vault"
    FOLDER = "folder"


Consent = Callable[[Side, list[str]], bool]
"""Answers whether these notes may be deleted on that side."""


@dataclass
class DeletionLog:
    """One side's deletions. A folder that is emptied slowly loses only a few notes in each sync."""

    times: list[int] = field(default_factory=list)  # of those made without asking
    held: list[str] = field(default_factory=list)

    def needs_consent(self, paths: list[str], notes: int) -> bool:
        """Say whether deleting `paths`, out of so many notes, is too much to do unasked."""
        self.times = [when for when in self.times if when > time.time() - _COUNTED_SECONDS]
        total = len(paths) + len(self.times)
        is_most = total >= _MANY_IN_A_SMALL_VAULT and 2 * total >= notes + len(self.times)
        # Waiting is no consent: what was held back stays so.
        return bool(paths) and (total >= _MANY or is_most or not set(self.held).isdisjoint(paths))

    def record(self, count: int) -> None:
        self.times += [int(time.time())] * count
