"""Turns inotify events into journal lines at once, and into work for the guard."""

import dataclasses
import logging
import os
import select
import stat
import threading
import time
from contextlib import suppress

from inotify_simple import Event, flags

from kbnode.keeper.filesystem import tree
from kbnode.keeper.sandbox.guard.pending import PathEvents, PendingPaths, Snapshot
from kbnode.keeper.sandbox.history.path_set import PathSet
from kbvault.errors import NotANote
from kbvault.limits import MAX_TRASH_DEPTH
from kbvault.paths import layout, names
from kbvault.store import inotify, policy
from kbvault.store.files import VaultDir, is_absent, join, read_at, split
from kbvault.store.journal import BEAT_SECONDS, JournalWriter

log = logging.getLogger(__name__)
MOST_FOLDERS = 25_000
_READS_PER_TURN = 4  # each takes all that the kernel has queued
_RETRY_SECONDS = 10.0
# How new a file must be, when we hear of it, to count as just made.
_JUST_BORN_SECONDS = 0.5
_SNAPSHOTS_PER_TURN = 32
_RECALL_PAUSE = 0.02
_RECALL_SECONDS = 1.0


class Watcher:
    def __init__(self, vault: VaultDir, pending: PendingPaths) -> None:
        self._vault = vault
        self._pending = pending
        self._inotify = inotify.FolderWatches()
        self._alarm = os.eventfd(0)
        self._lock = threading.RLock()
        self._folders: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._watched = PathSet()
        self._moving: tuple[int, str, PathEvents] | None = None  # the first half of a rename
        self._to_read: dict[str, float] = {}  # notes just written, and until when to try for a snapshot
        self._found: list[PathEvents] = []  # notes met in new folders, whose events may be still to come
        self._journal: JournalWriter | None = None
        self._retry_at = 0.0
        self._caught_up_at = 0.0  # any event that is read now was raised after this time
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
            pause = _RECALL_PAUSE if self._to_read else BEAT_SECONDS
            select.select([self._inotify.fileno(), self._alarm], [], [], pause)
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
            complete = self._take_events()
            if complete and self._to_read:
                self._take_snapshots()
            return complete

    def _take_events(self) -> bool:
        for _ in range(_READS_PER_TURN):
            now, events = time.time(), self._inotify.read()
            if not events:
                self._caught_up_at = now
                self._found.clear()
                return True
            changed: dict[str, None] = {}
            for event in events:
                self._handle(event, changed)
            self._append(list(changed))
        return False

    def _take_snapshots(self) -> None:
        """Read the notes just written, so that each writer has a version even if the next follows at once."""
        wanted, self._to_read = self._to_read, {}
        taken = []
        for path, deadline in wanted.items():
            path_events = self._pending.get(path)
            if (
                path_events
                and path_events.unrecorded
                and not (path_events.snapshot and path_events.snapshot.content is not None)
            ):
                with suppress(OSError, NotANote):
                    taken.append(
                        (path, path_events, path_events.serial, self._snapshot(path, path_events, deadline))
                    )
        # What was read belongs to the last event only if no other has come since.
        if taken and self._take_events():
            for path, path_events, serial, snapshot in taken:
                if path_events.serial == serial:
                    self._pending.add_snapshot(path, path_events, snapshot)

    def _snapshot(self, path: str, path_events: PathEvents, deadline: float) -> Snapshot:
        # The file is not held open instead: NFS clients could then go on writing to it once it is replaced.
        folder, name = split(path)
        content = None
        with self._vault.folder(folder) as parent:
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if status.st_nlink > 1:
                raise NotANote(f"{path} is a hard link.")
            try:
                if self._pending.has_room_for(status.st_size):
                    content, status = read_at(parent, name)
            except BlockingIOError:  # the attempt has made the server recall the guest's delegation
                if time.monotonic() < deadline:
                    self._to_read[path] = deadline
            is_new = tree.is_born_after(parent, name, path_events.born_after)
            tree.await_events(parent)
        return Snapshot(content, status.st_uid if is_new else None)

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
        self._watches, self._watched = {}, PathSet()
        self._watch("")
        self._watch(layout.SPOOL_FOLDER)
        self._watch(layout.PLATFORM_STATE, flags.CLOSE_WRITE)
        for _entry in self._vault.walk("", self._watch_if_allowed, MAX_TRASH_DEPTH):
            pass
        for watch in before.keys() - self._folders.keys():
            self._inotify.forget(watch)
        self._pending.forget_evidence()
        self._pending.want_sweep()
        self.spool_changed.set()

    def _watch_if_allowed(self, path: str) -> bool:
        ours = path.partition("/")[0] == layout.WORKSPACE_FOLDER
        return (ours or policy.folder_problem(path) is None) and self._watch(path)

    def _watch(self, path: str, mask: int = inotify.CHANGES) -> bool:
        if len(self._folders) >= MOST_FOLDERS:
            self._go_blind()
            return False
        try:
            with self._vault.folder(path) as folder:
                watch = self._inotify.watch(folder, mask | flags.EXCL_UNLINK)
        except OSError as error:
            if not is_absent(error):
                self._go_blind()
            return False
        self._forget(watch)  # the folder may be known under the name that it had
        self._folders[watch], self._watches[path] = path, watch
        self._watched.add(path)
        return True

    def _forget(self, watch: int) -> None:
        path = self._folders.pop(watch, None)
        if path is not None and self._watches.get(path) == watch:
            del self._watches[path]
            self._watched.discard(path)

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

    def _handle(self, event: Event, changed: dict[str, None]) -> None:
        if event.mask & flags.Q_OVERFLOW:
            log.warning("too many changes at once: sweeping the whole vault")
            self._go_blind()
            return
        if event.mask & flags.IGNORED:
            self._forget(event.wd)
        folder = self._folders.get(event.wd)
        if folder is None or not event.name:
            return
        path = join(folder, event.name)
        if folder == layout.SPOOL_FOLDER:
            self.spool_changed.set()
        if not layout.is_platform(path) or folder == layout.SPOOL_FOLDER or path == layout.LOCK_FILE:
            self._mark(path, event)
        is_folder = event.mask & flags.ISDIR
        if is_folder and event.mask & flags.MOVED_FROM:
            self._unwatch(path)
        elif is_folder and event.mask & (flags.CREATE | flags.MOVED_TO):
            self._enter(path, made_here=bool(event.mask & flags.CREATE))
        if names.is_visible(path) and (is_folder or names.has_note_suffix(path)):
            changed[path] = None

    def _mark(self, path: str, event: Event) -> None:
        with self._pending.lock:
            path_events = self._pending.mark(path)
            before = dataclasses.replace(path_events) if event.mask & flags.MOVED_FROM else None
            if event.mask & flags.DELETE and path_events.written:
                # The name that was written through may have been a second link to some note.
                self._pending.want_sweep()
            is_listed = self._is_listed(path, path_events, event)
            if is_listed:
                path_events.unrecorded = False
            path_events.note(event.mask)
            if event.mask & flags.CREATE:
                path_events.born_after = self._caught_up_at - _JUST_BORN_SECONDS
            if before:
                self._moving = (event.cookie, path, before)
                if path_events.unseen_writer and names.is_note_path(path):
                    # If it went into a new folder, no second half will say so.
                    for found in self._found:
                        found.unseen_writer = True
                    self._found.clear()
            elif event.mask & flags.MOVED_TO and self._moving and self._moving[0] == event.cookie:
                self._finish_rename(*self._moving[1:], path, path_events)
            # A listed file that was renamed here may have replaced one that came before the watch.
            if self.blind or (is_listed and event.mask & flags.MOVED_TO):
                path_events.created = False
        if event.mask & (flags.MOVED_TO | flags.CLOSE_WRITE) and not event.mask & flags.ISDIR:
            self._want_snapshot(path)

    def _is_listed(self, path: str, path_events: PathEvents, event: Event) -> bool:
        """Check whether the event only tells of the file that the listing of its new folder has shown."""
        if path_events.listed_inode and event.mask & flags.MOVED_TO:
            with suppress(OSError):
                status = self._vault.status(path)
                return status is not None and status.st_ino == path_events.listed_inode
        return bool(path_events.listed_inode and event.mask & flags.CREATE)

    def _finish_rename(self, source: str, before: PathEvents, path: str, path_events: PathEvents) -> None:
        if not names.is_note_path(source):
            path_events.inherit(before)  # renaming a temporary file completes a write
        elif left := self._pending.get(source):
            if names.is_note_path(path):
                path_events.unseen_writer |= left.unseen_writer  # renaming a note is anyone's doing
                path_events.writing = before.writing
            elif not policy.is_trash(path):
                left.unrecorded = False  # editors and NFS clients move a file aside to replace it

    def _want_snapshot(self, path: str) -> None:
        if len(self._to_read) < _SNAPSHOTS_PER_TURN and names.is_note_path(path):
            self._to_read[path] = time.monotonic() + _RECALL_SECONDS

    def _unwatch(self, top: str) -> None:
        for path in (top, *self._watched.below(top)):
            if (watch := self._watches.get(path)) is not None:
                self._inotify.forget(watch)
                self._forget(watch)

    def _enter(self, top: str, *, made_here: bool) -> None:
        """Watch a new folder, then account for what got into it before the watch was set."""
        if not self._watch_if_allowed(top) or layout.is_platform(top):
            return
        for path, status in self._vault.walk(top, self._watch_if_allowed, MAX_TRASH_DEPTH):
            # A note that already has text may be a second writer's version of it.
            has_text = status.st_size > 0 and names.is_note_path(path)
            is_new_file = made_here and stat.S_ISREG(status.st_mode)
            born_here = is_new_file and not has_text and self._was_just_born(path)
            with self._pending.lock:
                path_events = self._pending.mark(path)
                path_events.note(flags.CREATE if born_here else flags.MOVED_TO)
                path_events.sealed, path_events.listed_inode = status.st_size > 0, status.st_ino
                path_events.writing = born_here and not path_events.sealed
                path_events.written = born_here and path_events.sealed
            if is_new_file and has_text:
                self._found.append(path_events)
                self._want_snapshot(path)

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
