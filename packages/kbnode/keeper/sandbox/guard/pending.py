"""Paths that wait to be inspected, and what their events say about who wrote them."""

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from inotify_simple import flags

from kbnode.keeper.sandbox.timings import Timings

MOST_PATHS = 50_000
MOST_SNAPSHOT_BYTES = 12 * 1024 * 1024
_COST_OF_A_SNAPSHOT = 256
_NAME_EVENTS = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO


class Snapshot(NamedTuple):
    """A note as one writer left it, read before the next could replace it."""

    content: bytes | None  # None if it could not be read in time
    uid: int | None  # of its writer, where that is proven
    mixed: bool = False


@dataclass(slots=True)
class PathEvents:
    """What happened at one path since it was last inspected."""

    first: float
    due: float
    serial: int = 0  # grows with each event that may have changed the content
    created: bool = False  # this file was made while we watched
    born_after: float = 0.0  # unless it is older than this: a hard link raises the same event
    sealed: bool = False  # its maker has finished with it
    closes: int = 0
    writing: bool = False
    written: bool = False
    moved_away: bool = False
    link_seen: bool = False
    listed_inode: int = 0  # of the file that was met in a new folder, until an event names it
    unrecorded: bool = False  # the path's present state has not been handed to the history
    unseen_writer: bool = False  # that state replaced one of which there is no snapshot
    after_gap: bool = False  # events were lost since the path was last inspected
    snapshot: Snapshot | None = None  # of the present file
    earlier: list[Snapshot] = field(default_factory=list)  # of those before it, oldest first
    snapshot_bytes: int = 0

    @property
    def written_by_owner(self) -> bool:
        """Whether the file's owner, whom the NFS server stamps at creation, also wrote all of it."""
        return self.created and self.closes <= 1

    @property
    def mixed(self) -> bool:
        """Whether the last writer may have carried along lines that the history has not seen."""
        return self.unseen_writer or (self.after_gap and self.created)

    def note(self, mask: int) -> None:
        if mask & flags.CLOSE_WRITE:
            self.closes += 1
            self.sealed, self.writing = True, False
        elif mask & flags.MODIFY:
            if self.sealed or not self.created:
                self.unseen_writer |= self.created and self.unrecorded
                self.created = False
                # The snapshot may show the edit, so it proves nothing. It serves if the edit is refused.
                self.set_aside()
            self.snapshot = None
            self.writing = self.written = self.unrecorded = True
        elif mask & _NAME_EVENTS:
            # Over NFS, a new note's name is first reserved with an empty file.
            is_empty = self.created and not self.written and not (self.snapshot and self.snapshot.content)
            if self.unrecorded and not is_empty and not mask & flags.ISDIR:
                is_kept = self.set_aside()
                self.unseen_writer, self.after_gap = not is_kept, self.after_gap and not is_kept
            self.created = self.writing = bool(mask & flags.CREATE)
            self.sealed, self.written, self.listed_inode = False, False, 0
            self.unrecorded, self.closes, self.snapshot = not mask & flags.ISDIR, 0, None
            self.moved_away |= bool(mask & flags.MOVED_FROM and mask & flags.ISDIR)
        if not mask & (flags.ATTRIB | flags.CLOSE_WRITE):
            self.serial += 1

    def inherit(self, other: "PathEvents") -> None:
        self.created, self.sealed, self.closes = other.created, other.sealed, other.closes
        self.writing, self.written, self.born_after = other.writing, other.written, other.born_after

    def set_aside(self) -> bool:
        """Make the present file's snapshot an earlier one. False if there is none."""
        snapshot, self.snapshot = self.snapshot, None
        if snapshot:
            uid = snapshot.uid if self.written_by_owner else None
            self.earlier.append(Snapshot(snapshot.content, uid, self.mixed))
        return snapshot is not None

    def start_afresh(self) -> None:
        """Clear the evidence: the present state goes to the history, and the next is told from that one."""
        self.unrecorded = self.unseen_writer = self.after_gap = False
        self.snapshot = None


class PendingPaths:
    """Shared by the watcher, which adds, and the guard, which takes. Hold `lock` to use a trace."""

    def __init__(self, timings: Timings) -> None:
        self._timings = timings
        self._by_path: dict[str, PathEvents] = {}
        self._snapshot_bytes = 0
        self.lock = threading.RLock()
        self.changed = threading.Event()
        self.sweep_wanted = True
        # Counts the times that events were lost. Until a sweep has caught up, any note may hold unseen edits.
        self.gaps = 1
        self.gaps_swept = 0

    def __len__(self) -> int:
        return len(self._by_path)

    def get(self, path: str) -> PathEvents | None:
        return self._by_path.get(path)

    def mark(self, path: str) -> PathEvents:
        now = time.monotonic()
        with self.lock:
            path_events = self._by_path.get(path)
            if path_events is None:
                path_events = PathEvents(
                    first=now, due=now + self._timings.quiet, after_gap=self.gaps != self.gaps_swept
                )
                if len(self._by_path) < MOST_PATHS:
                    self._by_path[path] = path_events
                else:
                    self.sweep_wanted = True
                    self.gaps += 1
            elif now < path_events.first + self._timings.overdue:
                path_events.due = min(now + self._timings.quiet, path_events.first + self._timings.overdue)
            else:
                # Writing without pause must not put the inspection off for ever.
                path_events.due = min(path_events.due, now + self._timings.quiet)
        self.changed.set()
        return path_events

    def drop(self, path: str) -> None:
        with self.lock:
            if path_events := self._by_path.pop(path, None):
                self._snapshot_bytes -= path_events.snapshot_bytes

    def has_room_for(self, size: int) -> bool:
        return self._snapshot_bytes + size + _COST_OF_A_SNAPSHOT <= MOST_SNAPSHOT_BYTES

    def add_snapshot(self, path: str, path_events: PathEvents, snapshot: Snapshot) -> None:
        with self.lock:
            if self._by_path.get(path) is path_events and self.has_room_for(len(snapshot.content or b"")):
                path_events.snapshot = snapshot
                self._count(path_events, _cost(snapshot))

    def take_earlier(self, path_events: PathEvents) -> list[Snapshot]:
        with self.lock:
            earlier, path_events.earlier = path_events.earlier, []
            self._count(
                path_events,
                (_cost(path_events.snapshot) if path_events.snapshot else 0) - path_events.snapshot_bytes,
            )
        return earlier

    def _count(self, path_events: PathEvents, size: int) -> None:
        path_events.snapshot_bytes += size
        self._snapshot_bytes += size

    def want_sweep(self) -> None:
        self.sweep_wanted = True
        self.changed.set()

    def forget_evidence(self) -> None:
        """Forget who wrote what, after events were lost."""
        with self.lock:
            self.gaps += 1
            for path_events in self._by_path.values():
                path_events.unseen_writer |= path_events.created
                path_events.created, path_events.after_gap = False, True

    def due(self, until: float) -> list[str]:
        with self.lock:
            return [path for path, path_events in self._by_path.items() if path_events.due <= until]

    def next_due(self) -> float:
        with self.lock:
            return min((path_events.due for path_events in self._by_path.values()), default=float("inf"))


def _cost(snapshot: Snapshot) -> int:
    return _COST_OF_A_SNAPSHOT + len(snapshot.content or b"")
