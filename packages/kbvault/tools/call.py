"""What a tool is given, and what it gives back."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from kbvault.errors import Declined, Unavailable
from kbvault.index.database import is_corruption
from kbvault.index.indexer import ENDLESS, NONE, USUAL, Freshness
from kbvault.limits import LOCK_SECONDS, MAX_RESULT_CHARACTERS
from kbvault.search.indexed_vault import IndexedVault
from kbvault.tools.session import Session

Outcome = Literal["done", "declined", "failed", "bad request"]


@dataclass
class Answer:
    text: str  # for an agent or a person
    data: dict[str, Any] = field(default_factory=dict)  # for `--json`
    outcome: Outcome = "done"
    is_outage: bool = False  # it failed for want of the vault or its index, whatever was asked

    @property
    def is_error(self) -> bool:
        return self.outcome in ("failed", "bad request")


@dataclass
class Call:
    indexed_vault: IndexedVault
    session: Session = field(default_factory=Session)
    max_chars: int = MAX_RESULT_CHARACTERS  # for the answer's text
    is_command: bool = False  # a shell command has no background to leave work to, so it waits for the index
    deadline: float = float("inf")  # on the monotonic clock; past it, the caller has been told of a failure
    is_forced: bool = False  # `--force`: the caller means to drop text that it has not seen
    is_cancelled: bool = field(default=False, init=False)  # set from another thread
    freshness: Freshness = field(default=Freshness(True), init=False)

    def refresh(self) -> None:
        """Bring the index up to date before using it. If it stays behind, the answer will say so."""
        if self.session.is_probe:
            self.indexed_vault.open().close()
        waits = NONE if self.session.is_probe else ENDLESS if self.is_command else USUAL
        self.freshness = self.indexed_vault.refresh(waits)

    @property
    def lock_seconds(self) -> float:
        return min(LOCK_SECONDS, (self.deadline - time.monotonic()) * 0.8)

    def require_time_left(self) -> None:
        """Stop a call that was cancelled or reported as timed out: its change should not land later."""
        if self.is_cancelled:
            raise Declined("The call was cancelled, so nothing was changed.")
        if time.monotonic() > self.deadline:
            raise Unavailable("The vault took too long to answer, so nothing was changed. Try again.")

    @contextmanager
    def optional_index(self) -> Iterator[None]:
        """Ignore trouble with the index once a change is made, since it must not read as a failed write."""
        try:
            yield
        except sqlite3.Error as error:
            if is_corruption(error):
                self.indexed_vault.rebuild_index()
        except (OSError, Unavailable):
            pass
