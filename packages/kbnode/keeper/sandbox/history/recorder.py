"""Commits the changes that the guard has accepted, in batches, and holds the history under its cap."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from kbnode.keeper.sandbox.history import retention
from kbnode.keeper.sandbox.history.commits import UNKNOWN, Author, Commit, History
from kbnode.keeper.sandbox.timings import Timings
from kbvault.errors import OperationFailed
from kbwire.keeper.messages import BlobChange

log = logging.getLogger(__name__)
_LARGEST_BATCH = 32 * 1024 * 1024
_COST_OF_A_CHANGE = 256
_PACKS_BEFORE_MERGING = 40
_RETRY_SECONDS = 5.0

Claimant = Callable[[str, bytes | None, float], Author | None]


class AcceptedChange(NamedTuple):
    time: float
    change: BlobChange
    content: bytes | None
    author: Author


class Recorder:
    def __init__(self, history: History, cap: int, timings: Timings, claimant: Claimant) -> None:
        self._history = history
        self._timings = timings
        self._claimant = claimant
        self._lock = threading.Lock()
        self._work = threading.Event()
        self._waiting: list[AcceptedChange] = []
        self._waiting_bytes = 0
        self._size_when_trimmed = 0
        newest = history.log(limit=1)
        self.last_commit_time = newest[0].time if newest else 0
        self.cap = cap
        self.size = history.git.size()
        self.failure = ""

    @property
    def full(self) -> bool:
        return self.size >= self.cap

    @property
    def busy(self) -> bool:
        return self._waiting_bytes > min(_LARGEST_BATCH, self.cap // 8)

    def add(self, change: BlobChange, content: bytes | None, author: Author) -> None:
        """Queue a change. Callers hold back while the recorder is `full` or `busy`."""
        with self._lock:
            self._waiting.append(AcceptedChange(time.time(), change, content, author))
            self._waiting_bytes += _COST_OF_A_CHANGE + len(content or b"")
        self._work.set()

    def content(self, blob: str) -> bytes | None:
        with self._lock:
            for accepted in self._waiting:
                if accepted.change.new == blob:
                    return accepted.content
        return self._history.git.blob(blob)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set() and self._work.wait() and not stop.wait(self._timings.commit):
            self._work.clear()
            try:
                self.flush(claims_until=time.time() - self._timings.commit * 0.9)
                self.keep_under_cap()
            except (OperationFailed, OSError) as error:
                log.error("cannot commit: %s", error)
                self.failure = str(error)
                stop.wait(_RETRY_SECONDS)
            if self._waiting:
                self._work.set()

    def wake(self) -> None:
        self._work.set()

    def flush(self, claims_until: float = float("inf")) -> None:
        """Commit what waits, up to the first unattributed change whose claim may still be on its way."""
        with self._history.lock:
            with self._lock:
                waiting = list(self._waiting)
            batch = []
            for accepted in waiting:
                if accepted.author == UNKNOWN:
                    if accepted.time > claims_until:
                        break
                    claimant = self._claimant(accepted.change.path, accepted.content, accepted.time)
                    accepted = accepted._replace(author=claimant or UNKNOWN)
                batch.append(accepted)
            if not batch:
                return
            contents = {s.change.new: s.content for s in batch if s.change.new and s.content is not None}
            commits = _as_commits(batch, self.last_commit_time)
            self._history.write(commits, contents, parent=self._history.head())
            with self._lock:
                del self._waiting[: len(batch)]
                self._waiting_bytes -= sum(_COST_OF_A_CHANGE + len(s.content or b"") for s in batch)
            self.last_commit_time, self.failure = commits[-1].time, ""
            self.size = self._history.git.size()

    def keep_under_cap(self, *, even_if_unchanged: bool = False) -> None:
        with self._history.lock:
            grown = self.size - self._size_when_trimmed > self.cap // 20
            if self.size > self.cap * 0.9 and (grown or even_if_unchanged):
                retention.shrink(self._history, int(self.cap * 0.7))
                self._size_when_trimmed = self._history.git.size()
            elif len(list(self._history.git.folder.glob("objects/pack/*.pack"))) > _PACKS_BEFORE_MERGING:
                self._history.git.run("repack", "-d", "-q", "--geometric=2")
            self.size = self._history.git.size()


def _as_commits(batch: list[AcceptedChange], not_before: int) -> list[Commit]:
    """One commit for each run of changes by one author, within one second, to different notes."""
    commits: list[Commit] = []
    changes: list[BlobChange] = []
    paths: set[str] = set()
    for accepted in batch:
        # Looking a version up by its time needs times that never go back, even if the clock does.
        not_before = max(not_before, int(accepted.time))
        same_run = commits and (commits[-1].time, commits[-1].author) == (not_before, accepted.author)
        if not same_run or accepted.change.path in paths:
            changes, paths = [], set()
            commits.append(Commit(not_before, accepted.author, changes))
        changes.append(accepted.change)
        paths.add(accepted.change.path)
    return commits
