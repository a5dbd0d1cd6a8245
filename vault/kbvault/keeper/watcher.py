"""Turns inotify events into journal lines at once, and into work for the guard."""

import dataclasses
import logging
import os
import select
import stat
import threading
import time

from kbvault import inotify, layout, names
from kbvault.files import VaultDir, is_absent, join, split
from kbvault.journal import BEAT_SECONDS, JournalWriter
from kbvault.keeper import rules, tree
from kbvault.keeper.pending import Pending, Trace

log = logging.getLogger(__name__)
MOST_FOLDERS = 20_000
_READS_PER_TURN = 16
_RETRY_SECONDS = 10.0
# How new a file in a new folder must be for us to say that nobody had time to edit it.
_JUST_BORN_SECONDS = 0.5


class Watcher:
    def __init__(self, vault: VaultDir, pending: Pending) -> None:
        self._vault = vault
        self._pending = pending
        self._inotify = inotify.Inotify()
        self._alarm = os.eventfd(0)
        self._lock = threading.Lock()
        self._folders: dict[int, str] = {}
        self._moving: tuple[int, Trace] | None = None
        self._journal: JournalWriter | None = None
        self._retry_at = 0.0
        self.blind = True  # some folder has no watch
        self.spool_changed = threading.Event()

    @property
    def journal_alive(self) -> bool:
        return self._journal is not None and self._journal.alive

    def run(self, stop: threading.Event) -> None:
        beat_at = 0.0
        while not stop.is_set():
            self.recover()
            # A flood never lets the queue empty; the journal then ages, and servers stop trusting it.
            if self.drain() and time.monotonic() >= beat_at:
                beat_at = time.monotonic() + BEAT_SECONDS * 0.9
                with self._lock:
                    if self._journal:
                        self._journal.beat()
            select.select([self._inotify.fileno(), self._alarm], [], [], BEAT_SECONDS)
        with self._lock:
            self._close_journal()

    def wake(self) -> None:
        os.eventfd_write(self._alarm, 1)

    def close(self) -> None:
        with self._lock:
            self._close_journal()
            self._inotify.close()
            os.close(self._alarm)

    def drain(self) -> bool:
        """Take in the waiting events. True if none is left."""
        with self._lock:
            for _ in range(_READS_PER_TURN):
                events = self._inotify.read()
                if not events:
                    return True
                changed: dict[str, None] = {}
                for event in events:
                    self._handle(event, changed)
                self._append(list(changed))
            return False

    def recover(self) -> None:
        """Watch every folder and open the journal: at the start, and after an overflow or a full disk."""
        with self._lock:
            if (self.journal_alive and not self.blind) or time.monotonic() < self._retry_at:
                return
            if self.blind:
                self._watch_everything()
            if not self.blind:
                try:
                    self._journal = JournalWriter(self._vault)
                except OSError as error:
                    log.warning("cannot start the journal: %s", error)
            self._retry_at = time.monotonic() + (0 if self.journal_alive else _RETRY_SECONDS)

    def _watch_everything(self) -> None:
        before, self._folders, self.blind = self._folders, {}, False
        self._watch("")
        self._watch(layout.SPOOL_FOLDER)
        self._watch(layout.PLATFORM_STATE, inotify.CLOSE_WRITE)
        for _entry in tree.walk(self._vault, "", self._watch_if_allowed):
            pass
        for watch in before.keys() - self._folders.keys():
            self._inotify.forget(watch)
        self._pending.want_sweep()
        self.spool_changed.set()

    def _watch_if_allowed(self, path: str) -> bool:
        ours = path.partition("/")[0] == layout.WORKSPACE_FOLDER
        return (ours or rules.folder_problem(path) is None) and self._watch(path)

    def _watch(self, path: str, mask: int = inotify.CHANGES) -> bool:
        if len(self._folders) >= MOST_FOLDERS:
            self._go_blind()
            return False
        try:
            with self._vault.folder(path) as folder:
                self._folders[self._inotify.watch(folder, mask)] = path
        except OSError as error:
            if not is_absent(error):
                self._go_blind()
            return False
        return True

    def _go_blind(self) -> None:
        self.blind = True
        self._close_journal()
        self._pending.forget_evidence()

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()

    def _append(self, paths: list[str]) -> None:
        if paths and self._journal:
            try:
                self._journal.append(paths)
            except OSError as error:
                log.warning("cannot write the journal: %s", error)

    def _handle(self, event: inotify.Event, changed: dict[str, None]) -> None:
        if event.mask & inotify.OVERFLOW:
            log.warning("too many changes at once: sweeping the whole vault")
            self._go_blind()
            return
        if event.mask & inotify.IGNORED:
            self._folders.pop(event.watch, None)
        folder = self._folders.get(event.watch)
        if folder is None or not event.name:
            return
        path = join(folder, event.name)
        if folder == layout.SPOOL_FOLDER:
            self.spool_changed.set()
        if not rules.is_platform(path) or folder == layout.SPOOL_FOLDER or path == layout.LOCK_FILE:
            self._mark(path, event)
        is_folder = event.mask & inotify.IS_FOLDER
        if is_folder and event.mask & inotify.MOVED_FROM:
            self._unwatch(path)
        elif is_folder and event.mask & (inotify.CREATE | inotify.MOVED_TO):
            self._enter(path, made_here=bool(event.mask & inotify.CREATE))
        if names.is_visible(path) and (is_folder or names.has_note_suffix(path)):
            changed[path] = None

    def _mark(self, path: str, event: inotify.Event) -> None:
        with self._pending.lock:
            trace = self._pending.mark(path)
            if event.mask & inotify.MOVED_FROM:
                # Renaming a temporary file completes a write. Renaming a note is anyone's doing.
                self._moving = (
                    None if names.is_note_path(path) else (event.cookie, dataclasses.replace(trace))
                )
            elif event.mask & inotify.DELETE and trace.written:
                # The name that was written through may have been a second link to some note.
                self._pending.want_sweep()
            trace.note(event.mask)
            if event.mask & inotify.MOVED_TO and self._moving and self._moving[0] == event.cookie:
                trace.inherit(self._moving[1])
            if self.blind:
                trace.created = False

    def _unwatch(self, top: str) -> None:
        for watch, path in list(self._folders.items()):
            if path == top or path.startswith(top + "/"):
                self._inotify.forget(watch)
                del self._folders[watch]

    def _enter(self, top: str, *, made_here: bool) -> None:
        """Watch a new folder, then account for what got into it before the watch was set."""
        if not self._watch_if_allowed(top) or rules.is_platform(top):
            return
        for path, status in tree.walk(self._vault, top, self._watch_if_allowed):
            born_here = made_here and stat.S_ISREG(status.st_mode) and self._was_just_born(path)
            with self._pending.lock:
                trace = self._pending.mark(path)
                trace.note(inotify.CREATE if born_here else inotify.MOVED_TO)
                trace.sealed = status.st_size > 0
                trace.writing = born_here and not trace.sealed

    def _was_just_born(self, path: str) -> bool:
        folder_path, name = split(path)
        try:
            with self._vault.folder(folder_path) as folder:
                born, folder_born = tree.birth_time(folder, name), tree.birth_time(folder, os.curdir)
        except OSError:
            return False
        if born is None or folder_born is None:
            return False
        return folder_born <= born and time.time() - born < _JUST_BORN_SECONDS
