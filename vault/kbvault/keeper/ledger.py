"""The notes as the history last saw them, and who is to be named for the next change to each."""

import os
from pathlib import Path

from kbvault.files import split, stamp
from kbvault.keeper import storage
from kbvault.keeper.config import Workspace
from kbvault.keeper.git import blob_id
from kbvault.keeper.history import UNKNOWN, Author, Change, Evidence, History, keeper_author
from kbvault.keeper.recorder import Recorder

# Another release may have other rules, and is installed in another folder.
_RELEASE = str(Path(__file__).resolve().parent)


class Ledger:
    """Used under the guard's lock."""

    def __init__(self, workspace: Workspace, history: History, recorder: Recorder) -> None:
        self._workspace = workspace
        self._history = history
        self._recorder = recorder
        self._cache = workspace.state / "checked.json"
        self._released_file = workspace.state / "released.json"
        self.blobs = history.notes()
        self.changes = 0  # to `blobs`: a cheap way to learn that there is news
        # The metadata of each file at its last check, which spares a sweep from reading it again.
        self.stamps: dict[str, str] = {}
        self.expected: dict[tuple[str, str | None], Author] = {}
        self._released: dict[str, str] = storage.load(self._released_file).get("files", {})
        saved = storage.load(self._cache)
        if saved.get("release") == _RELEASE:
            notes = saved["notes"].items()
            self.stamps = {path: seen for path, (seen, blob) in notes if self.blobs.get(path) == blob}

    def save(self) -> None:
        notes = {path: (seen, self.blobs.get(path)) for path, seen in self.stamps.items()}
        storage.save(self._cache, {"release": _RELEASE, "notes": notes})

    def reload(self) -> None:
        """After the history was rewritten or replaced."""
        before, self.blobs = self.blobs, self._history.notes()
        self.changes += 1
        for path in before.keys() | self.blobs.keys():
            if before.get(path) != self.blobs.get(path):
                self.stamps.pop(path, None)

    def checked(self, path: str, status: os.stat_result) -> None:
        if not self._recorder.full:
            self.stamps[path] = stamp(status)

    def is_checked(self, path: str, content: bytes) -> bool:
        return path in self.stamps and self.blobs.get(path) == blob_id(content)

    def is_unchanged(self, path: str, status: os.stat_result) -> bool:
        return self.stamps.get(path) == stamp(status)

    def record(self, path: str, content: bytes | None, author: Author = UNKNOWN) -> bool:
        """Hand a note's content, or its deletion, to the history. False if that must be tried again.

        A full history takes nothing; a sweep catches up once there is room.
        """
        self.stamps.pop(path, None)
        blob = None if content is None else blob_id(content)
        if blob == self.blobs.get(path) or self._recorder.full:
            return True
        # A note that gave its name to a folder goes first, or its deletion would take the folder along.
        folder = path
        while blob and (folder := split(folder)[0]):
            if folder in self.blobs and not self.record(folder, None):
                return False
        author = self.expected.get((path, blob), author)
        if not self._recorder.offer(Change(path, self.blobs.get(path), blob), content, author):
            return False
        self.expected.pop((path, blob), None)
        if blob:
            self.blobs[path] = blob
        else:
            del self.blobs[path]
        self.changes += 1
        return True

    def last_version(self, path: str) -> bytes | None:
        return self._recorder.content(self.blobs[path]) if path in self.blobs else None

    def proven_author(self, uid: int) -> Author:
        if agent := self._workspace.agent_with(uid):
            return Author(agent, Evidence.PROVEN)
        return keeper_author("Upkeep") if uid == self._workspace.uid else UNKNOWN

    def release(self, path: str, content: bytes) -> None:
        """Let a file that breaks the rules stay for as long as it is exactly this."""
        self._released[path] = blob_id(content)
        storage.save(self._released_file, {"files": self._released}, durable=True)

    def is_released(self, path: str, content: bytes | None = None) -> bool:
        return path in self._released and (content is None or self._released[path] == blob_id(content))
