"""The verdict on one path: repair it, record it, give it time, or quarantine it."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from kbnode.keeper.filesystem import modes, tree
from kbnode.keeper.sandbox.guard.grace import grace_period
from kbnode.keeper.sandbox.guard.pending import PathEvents, PendingPaths, Snapshot
from kbnode.keeper.sandbox.guard.quarantine import LARGEST_ITEM, Quarantine
from kbnode.keeper.sandbox.history.commits import MIXED, UNKNOWN, Author
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbvault.errors import NotANote
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.credentials import credentials
from kbvault.markdown.encoding import decode
from kbvault.paths import layout, names
from kbvault.store import policy, spool
from kbvault.store.bounded import remember
from kbvault.store.files import (
    DISK_FULL,
    TEMPORARY_PREFIX,
    Content,
    VaultDir,
    ignoring,
    is_absent,
    read_at,
    split,
)

DONE = None
_HISTORY_BUSY_SECONDS = 1.0
_VAULT_FULL_SECONDS = 2.0
_SPOOL_MODE = 0o640
_MOVE_SECONDS, _MOST_DEPARTED = 10.0, 5
_MOST_SECRETS_LEFT = 10_000


@dataclass
class Inspector:
    """Each verdict returns the seconds after which to look again, or DONE."""

    _workspace: Workspace
    _vault: VaultDir
    _timings: Timings
    _pending: PendingPaths
    _tracked: TrackedNotes
    _quarantine: Quarantine
    _drain_events: Callable[[], bool]
    _read_blob: Callable[[str], bytes | None]

    def __post_init__(self) -> None:
        self._departed: deque[tuple[float, str]] = deque(maxlen=_MOST_DEPARTED)  # when, and its blob
        self._secrets_left: dict[int, None] = {}  # the hashes of those left in open files, oldest first

    def inspect(self, path: str, path_events: PathEvents, *, hurry: bool) -> float | None:
        if path_events.moved_away:
            path_events.moved_away = False
            for note in self._tracked.paths.below(path):
                self._pending.mark(note)
        serial = path_events.serial
        status = self._vault.status(path)
        if status is None:
            return (
                self._put_back(path, path)
                if path in self._tracked.taken
                else self._absent(path, path_events, serial)
            )
        if path == layout.LOCK_FILE:
            return self._empty_lock(status)
        if split(path)[0] == layout.SPOOL_FOLDER:
            return self._spool_file(path, status)
        if stat.S_ISDIR(status.st_mode):
            return self._folder(path, status, path_events, serial)
        if not stat.S_ISREG(status.st_mode):
            return self._expel(path, status, "a link" if stat.S_ISLNK(status.st_mode) else "not a plain file")
        if status.st_nlink > 1:
            self._pending.want_sweep()
            if not self._tracked.stamps.get(path, "").startswith(f"{status.st_ino}:"):
                return self._hard_link(path, status, path_events)
        problem = policy.path_problem(path)
        if problem and not self._tracked.is_released(path) and not self._tracked.has_note(path):
            return self._not_a_note(path, status, path_events, problem)
        return self._note(path, status, path_events, hurry)

    def may_stay(self, folder: str) -> bool:
        """Check whether a folder is allowed, or holds notes accepted under an earlier release's rules."""
        return not _folder_problem(folder) or self._tracked.paths.has_any_below(folder)

    def _absent(self, path: str, path_events: PathEvents, serial: int) -> float | None:
        if self._tracked.has_note(path) or path_events.earlier or path_events.snapshot:
            if self._tracked.busy:
                return _HISTORY_BUSY_SECONDS
            self._drain_events()
        with self._pending.lock:
            if (self._pending.get(path) or path_events) is not path_events:
                return DONE
            is_current, author = path_events.serial == serial, MIXED if path_events.mixed else UNKNOWN
            if is_current:
                path_events.set_aside()  # its folder was moved, which raises no event of the note's own
                path_events.start_afresh()
            earlier = self._pending.take_earlier(path_events)
        if self._record_earlier(path, earlier):
            author = MIXED
            self._doubt_next(path_events)
        if not is_current:
            return self._timings.quiet
        if blob := self._tracked.blobs.get(path):
            self._departed.append((time.monotonic(), blob))
        self._tracked.record(path, None, author)
        return DONE

    def _folder(
        self, path: str, status: os.stat_result, path_events: PathEvents, serial: int
    ) -> float | None:
        if not self.may_stay(path):
            return self._expel(path, status, _folder_problem(path) or "")
        self._repair(path, status, modes.FOLDER_MODE)
        self._tracked.set_taken(path, False)
        return self._absent(path, path_events, serial)

    def _hard_link(self, path: str, status: os.stat_result, path_events: PathEvents) -> float | None:
        # Of two new names for one file, the one that was written to is the note: it waits its turn.
        if path_events.written and not path_events.link_seen:
            path_events.link_seen = True
            return self._timings.quiet * 2
        return self._expel(path, status, "a hard link")

    def _not_a_note(
        self, path: str, status: os.stat_result, path_events: PathEvents, problem: str
    ) -> float | None:
        # The change time is for a keeper that restarts often; the trace, for a guest that keeps touching.
        age = max(time.monotonic() - path_events.first, time.time() - status.st_ctime)
        remaining = grace_period(path, self._timings) - age
        if remaining > 0:
            if status.st_mode & ~0o666 & 0o7777:
                self._repair(path, status, status.st_mode & 0o666)
            return remaining
        if split(path)[1].startswith(TEMPORARY_PREFIX):
            self._quarantine.discard(path, status)
            return DONE
        return self._expel(path, status, problem)

    def _note(self, path: str, status: os.stat_result, path_events: PathEvents, hurry: bool) -> float | None:
        serial = path_events.serial
        folder, name = split(path)
        try:
            with self._vault.folder(folder) as parent:
                if not status.st_mode & stat.S_IRUSR:
                    tree.unlock(parent, name)
                is_known = self._tracked.is_released(path) or self._tracked.has_note(path)
                content, opened = read_at(parent, name, LARGEST_ITEM if is_known else MAX_NOTE_BYTES)
                is_new = path_events.created and tree.is_born_after(parent, name, path_events.born_after)
                if is_new:
                    tree.await_events(parent)
        except NotANote:
            too_large = status.st_size > MAX_NOTE_BYTES
            return self._expel(path, status, policy.TOO_LARGE) if too_large else self._timings.quiet
        if opened.st_ino != status.st_ino and opened.st_nlink > 1:
            return 0.0
        status = opened
        problem = self._problem(path, content)
        rest = None
        if problem and not self._tracked.is_released(path, content):
            rest = self._without_secrets(path, content)
            if rest is None:
                return self._expel(path, status, problem)
        self._repair(path, status, modes.NOTE_MODE)
        if path in self._tracked.taken:
            # An agent found the note missing and began it anew, which must not cost the old text.
            is_ours = self._tracked.is_checked(path, content) or self._tracked.is_expected(path, content)
            if self._put_back(path, path if is_ours else f"{path[:-3]} (recovered).md"):
                return _VAULT_FULL_SECONDS
        if problem and rest is not None:
            # The rest is recorded as its writer's, and so is the last good version, which is put back.
            again = self._record(path, Content(rest, status), path_events, serial, is_new=is_new, hurry=hurry)
            self._tracked.stamps.pop(path, None)
            if again is DONE and (self._pending.get(path) or path_events) is path_events:
                again = self._wait_for_writer(path_events, serial, status)
                if again is DONE:
                    return self._expel(path, status, problem)
            for secret in _secret_hashes(content) - _secret_hashes(rest):
                remember(self._secrets_left, secret, None, _MOST_SECRETS_LEFT)
            return again
        if not problem and not policy.is_trash(path):
            return self._record(
                path, Content(content, status), path_events, serial, is_new=is_new, hurry=hurry
            )
        self._tracked.checked(path, status)
        return DONE

    def _wait_for_writer(self, path_events: PathEvents, serial: int, status: os.stat_result) -> float | None:
        """What is written to a file after it was taken away is lost. Closing it brings the next look."""
        with self._pending.lock:
            if path_events.serial != serial:
                return self._timings.quiet
            remaining = self._timings.held_open - (time.time() - status.st_ctime)
            if not path_events.writing or remaining <= 0:
                return DONE
            # Anyone may write the next lines.
            path_events.first, path_events.created = time.monotonic(), False
            return remaining

    def _problem(self, path: str, content: bytes) -> str | None:
        """What the history has accepted stays, even under a later release's stricter rules."""
        if self._tracked.is_checked(path, content):
            return None
        if problem := policy.path_problem(path):
            return problem
        tracked = self._tracked
        is_named_anew = not tracked.has_note(path) and not tracked.is_expected(path, content)
        if is_named_anew and (problem := policy.new_name_problem(path)):
            return problem
        problem = policy.content_problem(content) or self._addition_problem(path, content)
        if not problem or tracked.is_released(path, content):
            return problem
        if tracked.is_expected(path, content) and self._secrets_left.keys() & _secret_hashes(content):
            return problem  # the keeper has moved or changed a note whose secret waited to be taken out
        is_skill = names.is_skill_file(path) and not policy.is_trash(path)
        was_accepted = tracked.was_accepted_as_skill if is_skill else tracked.was_accepted
        return None if was_accepted(path, content) else problem

    def _addition_problem(self, path: str, content: bytes) -> str | None:
        name = "" if policy.is_trash(path) else path  # no program loads a skill from the trash
        # The first check spares nearly every write the reading of its last version.
        return policy.addition_problem(name, content, "") and policy.addition_problem(
            name, content, self._text_before(path)
        )

    def _text_before(self, path: str) -> str:
        """A note's last version. A new note may be one that has just left, moved and changed at once."""
        if self._tracked.has_note(path) or names.is_skill_file(path):
            return decode(self._tracked.last_version(path) or b"").text
        recent = time.monotonic() - _MOVE_SECONDS
        versions = (self._read_blob(blob) for left_at, blob in self._departed if left_at > recent)
        return "\n".join(decode(version or b"").text for version in versions)

    def _without_secrets(self, path: str, content: bytes) -> bytes | None:
        """The rest of a refused version, if new secrets are all that is wrong with it."""
        if policy.is_trash(path) or policy.path_problem(path) or policy.content_problem(content):
            return None
        rest = policy.without_new_secrets(content, self._text_before(path))
        return None if self._problem(path, rest) else rest

    def _record(
        self, path: str, read: Content, path_events: PathEvents, serial: int, *, is_new: bool, hurry: bool
    ) -> float | None:
        content, status = read
        # An edit that came in while we were reading must count against the evidence.
        complete = self._drain_events()
        if self._tracked.busy and (path_events.earlier or not self._tracked.is_checked(path, content)):
            return _HISTORY_BUSY_SECONDS
        with self._pending.lock:
            if (self._pending.get(path) or path_events) is not path_events:
                return DONE  # a sweep got here first; the file's own events know more about its author
            is_current = path_events.serial == serial
            can_wait = not hurry and time.monotonic() < path_events.first + self._timings.open_file
            # Once it has changed again, what we read cannot be put in order among the snapshots.
            waits = (can_wait and (path_events.writing or not is_current)) or (
                path_events.earlier and not is_current
            )
            proven = complete and is_current and is_new and path_events.written_by_owner
            author = self._author(Snapshot(content, status.st_uid if proven else None, path_events.mixed))
            if is_current and not waits:
                path_events.start_afresh()
            earlier = self._pending.take_earlier(path_events)
        if waits:
            if self._record_earlier(path, earlier):
                self._doubt_next(path_events)
            return self._timings.quiet
        if self._record_earlier(path, earlier, author):
            author = MIXED
        self._tracked.record(path, content, author)
        self._tracked.checked(path, status)
        return DONE

    def _record_earlier(self, path: str, earlier: list[Snapshot], following: Author | None = None) -> bool:
        """Record the last version of each writer before `following`. True if the very last one is lost."""
        versions: list[tuple[bytes, Author]] = []  # newest first
        is_last_lost = False
        for snapshot in reversed(earlier):
            author = self._author(snapshot)
            if author == following:
                continue
            content = snapshot.content
            if content is not None and self._problem(path, content):
                content = self._without_secrets(path, content)
            if content is not None:
                versions.append((content, following := author))
            elif versions:
                versions[-1] = (versions[-1][0], MIXED)
                following = None
            else:
                is_last_lost, following = True, None
        for content, author in reversed(versions):
            self._tracked.record(path, content, author)
        return is_last_lost

    def _doubt_next(self, path_events: PathEvents) -> None:
        """The version that follows a lost one holds that one's lines too."""
        with self._pending.lock:
            if path_events.earlier:
                path_events.earlier[0] = path_events.earlier[0]._replace(mixed=True)
            else:
                path_events.unseen_writer = True

    def _author(self, snapshot: Snapshot) -> Author:
        if snapshot.mixed:
            return MIXED
        return UNKNOWN if snapshot.uid is None else self._tracked.proven_author(snapshot.uid)

    def _expel(self, path: str, status: os.stat_result, reason: str) -> float | None:
        # Spoiling a note must not be a way to make it vanish, or to undo the writes just before.
        if path_events := self._pending.get(path):
            if path_events.snapshot:
                self._drain_events()  # the edit that spoilt it may be news to the watcher
            self._record_earlier(path, self._pending.take_earlier(path_events))
        self._tracked.set_taken(path, self._tracked.has_note(path))
        try:
            self._quarantine.take(path, status, reason, self._workspace.agent_with(status.st_uid) or "")
        except OSError:
            self._tracked.set_taken(path, False)
            raise
        self._tracked.stamps.pop(path, None)
        return self._put_back(path, path) if path in self._tracked.taken else DONE

    def _put_back(self, path: str, place: str) -> float:
        """Write a note's last good version at `place`, if that is free. Not 0 when it must be tried again."""
        last = self._tracked.last_version(path)
        try:
            if last is not None and self._vault.status(place) is None:
                self._write_making_room(place, last)
        except OSError as error:
            if not is_absent(error):
                return _VAULT_FULL_SECONDS
        self._tracked.set_taken(path, False)
        return 0.0

    def _write_making_room(self, path: str, content: bytes) -> None:
        with ignoring(DISK_FULL):
            self._vault.write(path, content, mode=modes.NOTE_MODE)
            return
        self._quarantine.store_held()  # the corrupted version is still on the vault's disk
        self._vault.write(path, content, mode=modes.NOTE_MODE)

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


def _secret_hashes(content: bytes) -> set[int]:
    return {hash(one.value) for one in credentials(decode(content).text)}


def _folder_problem(folder: str) -> str | None:
    return policy.folder_problem(folder) or policy.new_name_problem(folder)
