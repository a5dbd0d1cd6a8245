"""Paths that wait to be inspected, and what their events say about who wrote them."""

import threading
import time
from dataclasses import dataclass

from kbvault import inotify
from kbvault.keeper.config import Timings

MOST_PATHS = 50_000


@dataclass(slots=True)
class Trace:
    """What happened at one path since it was last inspected."""

    first: float
    due: float
    serial: int = 0  # grows with each event that may have changed the content
    created: bool = False  # this file was made while we watched
    sealed: bool = False  # its maker has finished with it
    closes: int = 0
    writing: bool = False
    written: bool = False
    moved_away: bool = False
    link_seen: bool = False

    @property
    def written_by_owner(self) -> bool:
        """Whether the file's owner, whom the NFS server stamps at creation, also wrote all of it."""
        return self.created and self.closes <= 1

    def note(self, mask: int) -> None:
        if mask & inotify.CLOSE_WRITE:
            self.closes += 1
            self.sealed, self.writing = True, False
        elif mask & inotify.MODIFY:
            self.created = self.created and not self.sealed
            self.writing = self.written = True
        elif mask & (inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO):
            self.created = self.writing = bool(mask & inotify.CREATE)
            self.sealed = self.written = False
            self.closes = 0
            self.moved_away |= bool(mask & inotify.MOVED_FROM and mask & inotify.IS_FOLDER)
        if not mask & (inotify.ATTRIB | inotify.CLOSE_WRITE):
            self.serial += 1

    def inherit(self, other: "Trace") -> None:
        self.created, self.sealed, self.closes = other.created, other.sealed, other.closes
        self.writing, self.written = other.writing, other.written


class Pending:
    """Shared by the watcher, which adds, and the guard, which takes. Hold `lock` to use a trace."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._traces: dict[str, Trace] = {}
        self.lock = threading.RLock()
        self.changed = threading.Event()
        self.sweep_wanted = True

    def __len__(self) -> int:
        return len(self._traces)

    def get(self, path: str) -> Trace | None:
        return self._traces.get(path)

    def mark(self, path: str) -> Trace:
        now = time.monotonic()
        with self.lock:
            trace = self._traces.get(path)
            if trace is None:
                trace = Trace(first=now, due=now + self._timings.quiet)
                if len(self._traces) < MOST_PATHS:
                    self._traces[path] = trace
                else:
                    self.sweep_wanted = True
            elif now < trace.first + self._timings.overdue:
                trace.due = min(now + self._timings.quiet, trace.first + self._timings.overdue)
            else:
                # Writing without pause must not put the inspection off for ever.
                trace.due = min(trace.due, now + self._timings.quiet)
        self.changed.set()
        return trace

    def drop(self, path: str) -> None:
        with self.lock:
            self._traces.pop(path, None)

    def want_sweep(self) -> None:
        self.sweep_wanted = True
        self.changed.set()

    def forget_evidence(self) -> None:
        with self.lock:
            for trace in self._traces.values():
                trace.created = False

    def due(self, until: float) -> list[str]:
        with self.lock:
            return [path for path, trace in self._traces.items() if trace.due <= until]

    def next_due(self) -> float:
        with self.lock:
            return min((trace.due for trace in self._traces.values()), default=float("inf"))
