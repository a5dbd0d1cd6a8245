"""Decides when each path is inspected: soon after its events, and in sweeps for what no event showed."""

import itertools
import logging
import stat
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from kbnode.keeper.sandbox.guard.inspector import Inspector
from kbnode.keeper.sandbox.guard.pending import PathEvents, PendingPaths
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.timings import Timings
from kbvault.errors import VaultError
from kbvault.limits import MAX_TRASH_DEPTH
from kbvault.paths import layout
from kbvault.store.files import VaultDir, is_absent, retry_on_eagain

log = logging.getLogger(__name__)
_SWEEP_STEP = 100
_RECALL_PAUSE = 0.05
_ERROR_PAUSE = 5.0


@dataclass
class Guard:
    _vault: VaultDir
    _timings: Timings
    _pending: PendingPaths
    _tracked: TrackedNotes
    _inspector: Inspector
    _recorder: Recorder
    _drain_events: Callable[[], bool]

    def __post_init__(self) -> None:
        self._sweep: Generator[None, None, None] | None = None
        self._rest_until = 0.0
        self._next_sweep = 0.0
        self.lock = self._tracked.lock
        self.swept = 0
        self.on_caught_up: list[Callable[[], None]] = []

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            for path in self._pending.due(time.monotonic()):
                with self.lock:
                    self._inspect(path)
            with self.lock:
                self._step_sweep()
            if self._sweep is None:
                sweep_at = self._rest_until if self._pending.sweep_wanted else self._next_sweep
                self._pending.changed.wait(min(self._pending.next_due(), sweep_at) - time.monotonic())
                # Events come in bursts: let this one end before working through the list again.
                stop.wait(0.02)
                self._pending.changed.clear()

    def wake(self) -> None:
        self._pending.changed.set()

    @contextmanager
    def rewriting_history(self) -> Iterator[None]:
        """Pause the guard while the history is rewritten, so that no version slips in between."""
        with self.lock:
            yield
            self._tracked.reload()
            self.use_freed_room()

    def use_freed_room(self) -> None:
        """Measure the history again, and record what had to wait while it was full."""
        self._recorder.keep_under_cap(even_if_unchanged=True)
        self._pending.want_sweep()

    def catch_up(self, *, sweep: bool = True) -> None:
        """Bring the guard and the history up to this instant."""
        self._drain_events()
        with self.lock:
            if sweep and (self._sweep or self._pending.sweep_wanted):
                self._sweep, self._pending.sweep_wanted = None, False
                for _step in self._sweeping():
                    pass
            # The second round is for the notes of folders that the first found to have moved.
            for _round in range(2):
                for path in self._pending.due(float("inf")):
                    self._inspect(path, hurry=True)
        self._recorder.flush()
        for listener in self.on_caught_up:
            listener()

    def _inspect(self, path: str, *, hurry: bool = False, path_events: PathEvents | None = None) -> None:
        from_sweep = path_events is not None
        if (path_events := path_events or self._pending.get(path)) is None:
            return
        if hurry and self._recorder.busy:
            self._recorder.flush()
        path_events.due = float("inf")
        try:
            if hurry:
                again = retry_on_eagain(partial(self._inspector.inspect, path, path_events, hurry=True))
            else:
                again = self._inspector.inspect(path, path_events, hurry=False)
        except BlockingIOError:
            again = _RECALL_PAUSE
        except (OSError, VaultError) as error:
            changed_meanwhile = isinstance(error, OSError) and is_absent(error)
            if not changed_meanwhile:
                log.warning("cannot inspect %a: %s", path[:200], error)
            again = self._timings.quiet if changed_meanwhile else _ERROR_PAUSE
        with self._pending.lock:
            if again is not None:
                if from_sweep:
                    path_events = self._pending.mark(path)
                path_events.due = min(path_events.due, time.monotonic() + again)
            elif path_events.due != float("inf"):
                # It changed again during the inspection.
                path_events.first = time.monotonic()
            elif not from_sweep:
                self._pending.drop(path)

    def _step_sweep(self) -> None:
        now = time.monotonic()
        wanted = self._pending.sweep_wanted and now >= self._rest_until
        if self._sweep is None and (wanted or now >= self._next_sweep):
            self._pending.sweep_wanted = False
            self._sweep = self._sweeping()
        if self._sweep and sum(1 for _ in itertools.islice(self._sweep, _SWEEP_STEP)) < _SWEEP_STEP:
            self._sweep = None

    def _sweeping(self) -> Generator[None, None, None]:
        """Compare every entry with the tracked notes, pausing after each so that fresh events go first."""
        started, gaps = time.monotonic(), self._pending.gaps
        unseen = {*self._tracked.blobs, *self._tracked.stamps, *self._tracked.unrecorded.blobs}
        everything = itertools.chain(
            self._vault.walk("", self._inspector.may_stay, MAX_TRASH_DEPTH),
            self._vault.entries(layout.SPOOL_FOLDER),
        )
        for path, status in everything:
            unseen.discard(path)
            if path not in layout.PLATFORM_FOLDERS and not (
                stat.S_ISREG(status.st_mode) and self._tracked.is_unchanged(path, status)
            ):
                self._inspect_unless_pending(path)
            yield
        for path in (*unseen, layout.LOCK_FILE):
            self._inspect_unless_pending(path)
            yield
        now = time.monotonic()
        # However often a guest provokes one, sweeps take a third of the time at most.
        self._rest_until = now + max(self._timings.quiet, 2 * (now - started))
        self._next_sweep = now + self._timings.sweep
        self._pending.gaps_swept = gaps
        self.swept = int(time.time())

    def _inspect_unless_pending(self, path: str) -> None:
        if self._pending.get(path) is None:
            self._inspect(path, path_events=PathEvents(first=time.monotonic(), due=0.0))
