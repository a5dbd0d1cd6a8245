"""The notes as the history last saw them, and who is to be named for the next change to each."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable

from kbnode.keeper.sandbox.history.commits import MIXED, UNKNOWN, Author, Evidence, History, keeper_author
from kbnode.keeper.sandbox.history.missed_writes import ReportedWrite, ReportedWrites, missed_versions
from kbnode.keeper.sandbox.history.path_set import PathSet
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.unrecorded import Unrecorded
from kbnode.keeper.workspace import Workspace
from kbvault.paths.names import is_skill_file
from kbvault.store import state_files
from kbvault.store.files import split, stamp
from kbvault.store.git import blob_id
from kbwire.errors import Refused
from kbwire.keeper.messages import BlobChange

log = logging.getLogger(__name__)
_MOST_DELETIONS_REMEMBERED = 50_000


class TrackedNotes:
    """The guard holds `lock` while it inspects a path. The methods that others call take it themselves."""

    def __init__(
        self, workspace: Workspace, history: History, recorder: Recorder, reported: ReportedWrites
    ) -> None:
        self.lock = threading.RLock()
        self._workspace = workspace
        self._history = history
        self._recorder = recorder
        self._cache = workspace.state / "checked.json"
        self._released_file = workspace.state / "released.json"
        self._taken_file = workspace.state / "taken.json"
        self.blobs = history.notes()
        self.paths = PathSet(self.blobs)
        self.unrecorded = Unrecorded(workspace.state / "unrecorded", workspace.vault_size)
        # Corrupted notes that the guard took away, and whose last good version is not back yet.
        self.taken: set[str] = set(state_files.load(self._taken_file).get("paths", ()))
        self._just_deleted: deque[str] = deque(maxlen=_MOST_DELETIONS_REMEMBERED)
        self._deleted_skills: deque[str] = deque(maxlen=_MOST_DELETIONS_REMEMBERED)
        self.changes = 0  # to `blobs`: a cheap way to learn that there is news
        self.expected: dict[tuple[str, str | None], Author] = {}
        self._reported = reported  # as the spool stood at the start; each note's are used once
        self._released: dict[str, str] = state_files.load(self._released_file).get("files", {})
        notes = state_files.load(self._cache).get("notes", {}).items()
        # The metadata of each file at its last check, which spares a sweep from reading it again.
        self.stamps = {path: seen for path, (seen, blob) in notes if self.blobs.get(path) == blob}

    def save(self) -> None:
        with self.lock:
            notes = {path: (seen, self.blobs.get(path)) for path, seen in self.stamps.items()}
            state_files.save(self._cache, {"notes": notes})

    def snapshot(self) -> tuple[int, dict[str, str]]:
        """Return `changes` and a copy of `blobs`, as of one instant."""
        with self.lock:
            return self.changes, dict(self.blobs)

    def changed_while_full(self) -> set[str]:
        """List the notes that someone unknown changed while the history was full."""
        with self.lock:
            return self.unrecorded.blobs.keys() - self.unrecorded.deleters.keys()

    def reload(self) -> None:
        """Read the notes from the history again, after it was rewritten or replaced."""
        before, self.blobs = self.blobs, self._history.notes()
        self.paths = PathSet(self.blobs)
        self.changes += 1
        for path in before.keys() | self.blobs.keys():
            if before.get(path) != self.blobs.get(path):
                self.stamps.pop(path, None)

    def checked(self, path: str, status: os.stat_result) -> None:
        if not self._recorder.full and path not in self.unrecorded.blobs:
            self.stamps[path] = stamp(status)

    def is_checked(self, path: str, content: bytes) -> bool:
        """Check whether this is the note's last accepted version."""
        return self._last_blob(path) == blob_id(content)

    def was_accepted(self, path: str, content: bytes) -> bool:
        """Check whether this is an accepted note that was moved, or that the keeper itself puts back."""
        blob = blob_id(content)
        return self.is_expected(path, content) or blob in self.blobs.values() or blob in self._just_deleted

    def was_accepted_as_skill(self, path: str, content: bytes) -> bool:
        """Check the same of a `SKILL.md`. Text that was harmless under another name does not count."""
        blob = blob_id(content)
        is_elsewhere = any(is_skill_file(other) for other, held in self.blobs.items() if held == blob)
        return self.is_expected(path, content) or is_elsewhere or blob in self._deleted_skills

    def is_expected(self, path: str, content: bytes) -> bool:
        return (path, blob_id(content)) in self.expected

    def has_note(self, path: str) -> bool:
        return self._last_blob(path) is not None

    def is_unchanged(self, path: str, status: os.stat_result) -> bool:
        return self.stamps.get(path) == stamp(status)

    @property
    def busy(self) -> bool:
        """Whether changes should wait for the history to catch up."""
        return self._recorder.busy

    def record(self, path: str, content: bytes | None, author: Author = UNKNOWN) -> None:
        """Hand a note's content, or its deletion, to the history.

        For a full history it is kept in `unrecorded`; a sweep catches up once there is room. An operator's
        undo is recorded even then: it brings little text that the history lacks.
        """
        self.stamps.pop(path, None)
        blob = None if content is None else blob_id(content)
        if blob != self.blobs.get(path):
            is_full = self._recorder.full and not self.expected.get((path, blob), UNKNOWN).is_undo
            if is_full or (self._recorder.busy and self._recorder.failure):
                self.unrecorded.keep(path, content, self.expected.get((path, blob)))
                return
            if path in self.unrecorded.blobs:
                author = MIXED if blob else self.unrecorded.deleters.get(path, UNKNOWN)
            author = self.expected.pop((path, blob), author)
            if (reported := self._reported.pop(path, None)) and content and author == UNKNOWN:
                self._add_missed(path, content, reported)
            if blob != self.blobs.get(path):
                self._add(path, blob, content, author)
        self.unrecorded.drop(path)

    @property
    def is_behind(self) -> bool:
        """Whether the vault may hold text that the history had no room for."""
        return self._recorder.full or bool(self.unrecorded.blobs)

    def is_recorded(self, path: str, content: bytes) -> bool:
        return self.blobs.get(path) == blob_id(content)

    def record_past_cap(self, read: Callable[[], Iterable[tuple[str, bytes]]]) -> str:
        """Commit those of some notes that the history lacks. Returns their version, or "" if it lacked none.

        The cap is passed by the vault's size at most. Raises `Refused`, and records nothing, for more.
        """
        with self.lock:
            sizes = [len(content) for path, content in read() if not self.is_recorded(path, content)]
            if not sizes:
                return ""
            if self._recorder.size + sum(sizes) > self._recorder.cap + self._workspace.vault_size:
                raise Refused(
                    "The history is too full to keep the notes that this would replace. Nothing was changed.",
                    "Raise `history_size` and apply, or make room with `kbfleet vault prune`.",
                )
            saved = []
            for path, content in read():
                if not self.is_recorded(path, content):
                    self._add(path, blob_id(content), content, MIXED)
                    saved.append(path)
                    if self.busy:
                        self._recorder.flush()
            self._recorder.flush()
            for path in saved:
                self.unrecorded.drop(path)
            return self._history.head() or ""

    def amend_deletion(self, path: str, content: bytes, author: Author) -> None:
        """Give a deleted note a new last version, in the history alone."""
        # The history's lock, so that both changes are committed together.
        with self.lock, self._history.lock:
            is_taken = path in self.blobs or self.paths.has_any_below(path) or self._note_above(path)
            if is_taken or self._recorder.full:
                return
            if self.busy:
                self._recorder.flush()
            self._recorder.add(BlobChange(path, None, blob_id(content)), content, author)
            self._recorder.add(BlobChange(path, blob_id(content), None), None, author)

    def _add_missed(self, path: str, content: bytes, reported: dict[str, set[ReportedWrite]]) -> None:
        for version, author in missed_versions(self.last_version(path), content, reported):
            if self.busy:
                self._recorder.flush()
            if self._recorder.full:
                return
            self._add(path, blob_id(version), version, author)

    def _add(self, path: str, blob: str | None, content: bytes | None, author: Author) -> None:
        # A note that gave its name to a folder goes first, or its deletion would take the folder along.
        if blob and (above := self._note_above(path)):
            self._add(above, None, None, self.expected.pop((above, None), UNKNOWN))
        self._recorder.add(BlobChange(path, self.blobs.get(path), blob), content, author)
        if blob:
            self.blobs[path] = blob
            self.paths.add(path)
        else:
            if is_skill_file(path):
                self._deleted_skills.append(self.blobs[path])
            self._just_deleted.append(self.blobs.pop(path))
            self.paths.discard(path)
        self.changes += 1

    def _note_above(self, path: str) -> str:
        while (path := split(path)[0]) and path not in self.blobs:
            pass
        return path

    def _last_blob(self, path: str) -> str | None:
        return self.unrecorded.blobs.get(path, self.blobs.get(path))

    def last_version(self, path: str) -> bytes | None:
        if path in self.unrecorded.blobs:
            return self.unrecorded.content(path)
        return self._recorder.content(self.blobs[path]) if path in self.blobs else None

    def set_taken(self, path: str, is_taken: bool) -> None:
        if is_taken == (path in self.taken):
            return
        self.taken ^= {path}
        try:
            state_files.save(self._taken_file, {"paths": sorted(self.taken)}, durable=is_taken)
        except OSError as error:
            log.warning("cannot save %s: %s", self._taken_file, error)

    def proven_author(self, uid: int) -> Author:
        if agent := self._workspace.agent_with(uid):
            return Author(agent, Evidence.PROVEN)
        return keeper_author("Upkeep") if uid == self._workspace.uid else UNKNOWN

    def release(self, path: str, content: bytes) -> None:
        """Let a file that breaks the rules stay for as long as it is exactly this."""
        with self.lock:
            self._released[path] = blob_id(content)
            state_files.save(self._released_file, {"files": self._released}, durable=True)

    def is_released(self, path: str, content: bytes | None = None) -> bool:
        return path in self._released and (content is None or self._released[path] == blob_id(content))
