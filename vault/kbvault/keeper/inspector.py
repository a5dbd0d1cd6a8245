"""The verdict on one path: repair it, record it, give it time, or quarantine it."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from kbvault import layout, spool
from kbvault.errors import NotANote
from kbvault.files import TEMPORARY_PREFIX, VaultDir, read_at, split
from kbvault.keeper import modes, rules, tree
from kbvault.keeper.config import Timings, Workspace
from kbvault.keeper.history import UNKNOWN
from kbvault.keeper.ledger import Ledger
from kbvault.keeper.pending import Pending, Trace
from kbvault.keeper.quarantine import LARGEST_ITEM, Quarantine
from kbvault.limits import MAX_NOTE_BYTES

DONE = None
_HISTORY_BUSY_SECONDS = 1.0
_SPOOL_MODE = 0o640


class Inspector:
    """Each verdict returns the seconds after which to look again, or DONE."""

    def __init__(
        self,
        workspace: Workspace,
        vault: VaultDir,
        timings: Timings,
        pending: Pending,
        ledger: Ledger,
        quarantine: Quarantine,
        drain_events: Callable[[], bool],
    ) -> None:
        self._workspace = workspace
        self._vault = vault
        self._timings = timings
        self._pending = pending
        self._ledger = ledger
        self._quarantine = quarantine
        self._drain_events = drain_events

    def inspect(self, path: str, trace: Trace, *, hurry: bool) -> float | None:
        if trace.moved_away:
            trace.moved_away = False
            for note in [note for note in self._ledger.blobs if note.startswith(path + "/")]:
                self._pending.mark(note)
        status = self._vault.status(path)
        if status is None:
            return self._record_absence(path)
        if path == layout.LOCK_FILE:
            return self._empty_lock(status)
        if split(path)[0] == layout.SPOOL_FOLDER:
            return self._spool_file(path, status)
        if stat.S_ISDIR(status.st_mode):
            return self._folder(path, status)
        if not stat.S_ISREG(status.st_mode):
            return self._expel(path, status, "a link" if stat.S_ISLNK(status.st_mode) else "not a plain file")
        if status.st_nlink > 1:
            self._pending.want_sweep()
            if not self._ledger.stamps.get(path, "").startswith(f"{status.st_ino}:"):
                return self._hard_link(path, status, trace)
        problem = rules.path_problem(path)
        if problem and not self._ledger.is_released(path):
            return self._not_a_note(path, status, trace, problem)
        return self._note(path, status, trace, hurry)

    def _record_absence(self, path: str) -> float | None:
        return DONE if self._ledger.record(path, None) else _HISTORY_BUSY_SECONDS

    def _folder(self, path: str, status: os.stat_result) -> float | None:
        if problem := rules.folder_problem(path):
            return self._expel(path, status, problem)
        self._repair(path, status, modes.FOLDER_MODE)
        return self._record_absence(path)

    def _hard_link(self, path: str, status: os.stat_result, trace: Trace) -> float | None:
        # Of two new names for one file, the one that was written to is the note: it waits its turn.
        if trace.written and not trace.link_seen:
            trace.link_seen = True
            return self._timings.quiet * 2
        return self._expel(path, status, "a hard link")

    def _not_a_note(self, path: str, status: os.stat_result, trace: Trace, problem: str) -> float | None:
        # The change time is for a keeper that restarts often; the trace, for a guest that keeps touching.
        age = max(time.monotonic() - trace.first, time.time() - status.st_ctime)
        remaining = rules.grace_period(path, self._timings) - age
        if remaining > 0:
            if status.st_mode & ~0o666 & 0o7777:
                self._repair(path, status, status.st_mode & 0o666)
            return remaining
        if split(path)[1].startswith(TEMPORARY_PREFIX):
            self._quarantine.discard(path, status)
            return DONE
        return self._expel(path, status, problem)

    def _note(self, path: str, status: os.stat_result, trace: Trace, hurry: bool) -> float | None:
        serial = trace.serial
        folder, name = split(path)
        try:
            with self._vault.folder(folder) as parent:
                if not status.st_mode & stat.S_IRUSR:
                    tree.unlock(parent, name)
                limit = LARGEST_ITEM if self._ledger.is_released(path) else MAX_NOTE_BYTES
                content, opened = read_at(parent, name, limit)
        except NotANote:
            too_large = status.st_size > MAX_NOTE_BYTES
            return self._expel(path, status, rules.TOO_LARGE) if too_large else self._timings.quiet
        if opened.st_ino != status.st_ino and opened.st_nlink > 1:
            return 0.0
        status = opened
        problem = rules.path_problem(path) or rules.content_problem(content)
        if problem and not self._ledger.is_released(path, content):
            return self._expel(path, status, problem)
        self._repair(path, status, modes.NOTE_MODE)
        if not problem and not rules.is_trash(path):
            # An edit that came in while we were reading must count against the evidence.
            complete = self._drain_events()
            if (self._pending.get(path) or trace) is not trace:
                return DONE  # a sweep got here first; the file's own events know more about its author
            unsettled = trace.writing or trace.serial != serial
            if unsettled and not hurry and time.monotonic() < trace.first + self._timings.open_file:
                return self._timings.quiet
            proven = complete and trace.serial == serial and trace.written_by_owner
            author = self._ledger.proven_author(status.st_uid) if proven else UNKNOWN
            if not self._ledger.record(path, content, author):
                return _HISTORY_BUSY_SECONDS
        self._ledger.checked(path, status)
        return DONE

    def _expel(self, path: str, status: os.stat_result, reason: str) -> float | None:
        self._quarantine.take(path, status, reason, self._workspace.agent_with(status.st_uid) or "")
        self._ledger.stamps.pop(path, None)
        # Spoiling a note must not be a way to make it vanish.
        last = self._ledger.last_version(path)
        if last is not None and not rules.note_problem(path, last) and self._vault.status(path) is None:
            with suppress(OSError):
                self._vault.write(path, last, mode=modes.NOTE_MODE)
        return DONE

    def _repair(self, path: str, status: os.stat_result, mode: int) -> None:
        folder, name = split(path)
        with self._vault.folder(folder) as parent:
            if status.st_mode & stat.S_IRWXU != mode & stat.S_IRWXU:
                tree.unlock(parent, name)
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
            descriptor = os.open(name, flags, dir_fd=parent)
        try:
            found = os.fstat(descriptor)
            same_kind = stat.S_IFMT(found.st_mode) == stat.S_IFMT(status.st_mode)
            # Over NFS a guest can link to a file that it may not write, such as the platform's own.
            is_linked = stat.S_ISREG(found.st_mode) and found.st_nlink > 1
            if same_kind and found.st_ino == status.st_ino and not is_linked:
                modes.repair(descriptor, mode, self._workspace.gid)
        finally:
            os.close(descriptor)

    def _empty_lock(self, status: os.stat_result) -> float | None:
        if status.st_size:
            # Not `VaultDir.open`, which would make the guard wait for a guest's delegation.
            folder, name = split(layout.LOCK_FILE)
            with self._vault.folder(folder) as parent:
                os.close(os.open(name, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK, dir_fd=parent))
        return DONE

    def _spool_file(self, path: str, status: os.stat_result) -> float | None:
        if not (stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and spool.session_of(split(path)[1])):
            if status.st_nlink > 1:
                self._pending.want_sweep()
            return self._expel(path, status, "not a usage record")
        if stat.S_IMODE(status.st_mode) != _SPOOL_MODE:
            self._repair(path, status, _SPOOL_MODE)
        return DONE
