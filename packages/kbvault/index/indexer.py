"""Keeping the index fresh.

A few changed notes are read by the call that hears of them. Anything larger goes to a background thread,
and the call waits for it only so long, then answers from what is there and says so.
"""

import sqlite3
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import Unavailable
from kbvault.index.database import Database
from kbvault.index.feeds import EVERYTHING, Feed
from kbvault.index.loader import Loader
from kbvault.limits import CALL_SECONDS, MAX_DEPTH
from kbvault.paths import names
from kbvault.paths.layout import SETTINGS_FILE
from kbvault.store.files import VaultDir
from kbvault.store.note import Revision

FEW_CHANGES = 50
_WORTH_COMPACTING = 1000


class WaitLimits(NamedTuple):
    comparing: float  # seconds that a call waits for the background thread at most
    reading: float  # seconds of that thread's work after which no call waits for it to read many notes


USUAL = WaitLimits(15, 3)
BRIEF = WaitLimits(1, 1)
NONE = WaitLimits(0, 0)
ENDLESS = WaitLimits(float("inf"), float("inf"))


class Freshness(NamedTuple):
    complete: bool
    notes_left: int = 0


class Indexer:
    def __init__(
        self,
        open_vault: Callable[[], VaultDir],
        database: Database,
        feed: Feed,
        on_indexed: Callable[[], None],
    ) -> None:
        self.feed = feed
        self.settings_changes = 0  # counts the signs that the published settings may have changed
        self._on_indexed = on_indexed  # must not block
        self._open_vault = open_vault
        self._loader = Loader(database)
        self._polling = threading.Lock()
        self._state = threading.Condition()
        self._waiting: dict[str, None] = {}
        self._rounds_asked = self._rounds_done = 0
        self._working = self._is_long_round = self._closed = False
        self._working_since = 0.0
        self._notes_left = 0
        self._failure: Exception | None = None

    def refresh(self, waits: WaitLimits = USUAL) -> Freshness:
        """Bring in every change made before this call, as far as patience allows."""
        if not self._polling.acquire(timeout=CALL_SECONDS):
            raise Unavailable("The vault is not answering. Try again in a minute.")
        try:
            wanted = self._take_changes()
        finally:
            self._polling.release()
        return self._wait(wanted, waits)

    def update(self, paths: list[str], parsed: Revision | None = None) -> None:
        """Index our own changes at once: the journal tells of them only a moment later."""
        with self._open_vault() as vault:
            self._load(vault, paths, parsed=parsed)

    def rest(self) -> None:
        if self._polling.acquire(blocking=False):
            try:
                self.feed.rest()
            finally:
                self._polling.release()

    def close(self) -> None:
        with self._state:
            self._closed = True
            self._state.notify_all()
            # A thread stuck on a dead mount is left behind.
            is_idle = self._state.wait_for(lambda: not self._working, timeout=2)
        if is_idle:
            self.feed.close()

    def _take_changes(self) -> int:
        """Returns the round of background work that completes them."""
        reported = self.feed.changes()
        if EVERYTHING in reported or SETTINGS_FILE in reported:
            self.settings_changes += 1
        paths = [path for path in reported if names.is_visible(path) and path.count("/") <= MAX_DEPTH]
        try:
            if paths and len(paths) <= FEW_CHANGES and EVERYTHING not in paths:
                with self._open_vault() as vault:
                    folders = [path for path in paths if self._is_folder(vault, path)]
                    self._load(vault, paths)
                paths = folders
        finally:
            # After a failure too: the feed will not tell of these again.
            with self._state:
                self._waiting.update(dict.fromkeys(paths))
        with self._state:
            if self._waiting:
                self._start_worker()
                return self._rounds_asked + 1
            if not self._working:
                self.feed.caught_up()
            return self._rounds_asked

    def _start_worker(self) -> None:
        if not self._working and not self._closed:
            self._working, self._working_since, self._failure = True, time.monotonic(), None
            threading.Thread(target=self._work, name="indexer", daemon=True).start()

    def _wait(self, wanted: int, waits: WaitLimits) -> Freshness:
        give_up = time.monotonic() + waits.comparing
        with self._state:
            while self._rounds_done < wanted:
                if self._failure is not None:
                    raise self._failure
                limit = give_up
                if self._is_long_round:
                    limit = min(limit, self._working_since + waits.reading)
                if self._closed or time.monotonic() >= limit:
                    return Freshness(False, self._notes_left)
                self._state.wait(min(limit - time.monotonic(), 1))
        return Freshness(True)

    def _work(self) -> None:
        while paths := self._next_round():
            try:
                self._run_round(paths)
            except Exception as error:
                with self._state:
                    self._waiting.update(dict.fromkeys(paths))
                    self._failure, self._working = error, False
                    self._state.notify_all()
                return
        self._save_position()

    def _next_round(self) -> list[str]:
        with self._state:
            paths = [] if self._closed else list(self._waiting)
            if not self._closed:
                self._rounds_done = self._rounds_asked
            if paths:
                self._waiting.clear()
                self._rounds_asked += 1
            self._working, self._is_long_round = bool(paths), False
            self._state.notify_all()
            return paths

    def _run_round(self, paths: list[str]) -> None:
        with self._open_vault() as vault:
            if EVERYTHING in paths:
                folders, stale = [EVERYTHING], [path for path in paths if path != EVERYTHING]
            else:
                folders, stale = [path for path in paths if self._is_folder(vault, path)], list(paths)
            for folder in folders:
                stale += self._loader.differences(vault, folder, self.feed.entering)
            self._report(len(stale))
            self._load(vault, stale, self._report)
        while len(stale) >= _WORTH_COMPACTING and not self._closed and self._loader.writer.compact():
            time.sleep(0.001)  # a turn at the database for searches

    def _report(self, notes_left: int) -> None:
        with self._state:
            self._notes_left = notes_left
            self._is_long_round |= notes_left > FEW_CHANGES
            self._state.notify_all()

    def _load(
        self,
        vault: VaultDir,
        paths: list[str],
        report: Callable[[int], None] | None = None,
        parsed: Revision | None = None,
    ) -> None:
        for notes_left in self._loader.load(vault, paths, parsed):
            if self._closed:
                return
            if report:
                report(notes_left)
        if paths:
            self._on_indexed()

    def _is_folder(self, vault: VaultDir, path: str) -> bool:
        """Now, or when it was indexed."""
        try:
            status = vault.status(path)
        except PermissionError:
            status = None
        return bool(status and stat.S_ISDIR(status.st_mode)) or self._loader.holds_folder(path)

    def _save_position(self) -> None:
        # If this fails, the next call tries again and meets the error itself.
        with self._polling, self._state, suppress(sqlite3.Error):
            if not (self._waiting or self._working or self._closed):
                self.feed.caught_up()
