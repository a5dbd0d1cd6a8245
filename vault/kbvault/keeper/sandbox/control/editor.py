"""Changes that the keeper itself makes to notes, each in its author's name."""

import os
import stat
from contextlib import suppress

from kbvault.errors import NotANote
from kbvault.keeper.filesystem import modes
from kbvault.keeper.sandbox.history.commits import Author
from kbvault.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.store.files import VaultDir, split
from kbvault.store.git import blob_id


class Editor:
    """Get one from `Keeper.editing`. Failures are `OSError`."""

    def __init__(self, vault: VaultDir, tracked: TrackedNotes, author: Author) -> None:
        self._vault = vault
        self._tracked = tracked
        self._author = author
        self.announced: list[tuple[str, str | None]] = []

    def read(self, path: str) -> bytes | None:
        """Return a note's bytes, or None when no note is there."""
        with suppress(NotANote):
            if content := self._vault.read_if_present(path):
                return content.data
        return None

    def put(self, path: str, content: bytes | None) -> None:
        """Write a note, or remove it when `content` is None."""
        key = (path, None if content is None else blob_id(content))
        self._tracked.expected[key] = self._author
        self.announced.append(key)
        if content is None:
            with suppress(FileNotFoundError):
                self._vault.remove(path)
            return
        status = self._vault.status(path)
        if status and stat.S_ISDIR(status.st_mode):
            folder, name = split(path)
            with self._vault.folder(folder) as parent:
                os.rmdir(name, dir_fd=parent)
        self._vault.write(path, content, mode=modes.NOTE_MODE)

    def rename(self, old: str, new: str, blobs: dict[str, str]) -> None:
        """Move a note or a folder in one step. `blobs` has the blob of each note in it, by its old path."""
        for path, blob in blobs.items():
            for key in ((path, None), (new + path.removeprefix(old), blob)):
                self._tracked.expected[key] = self._author
                self.announced.append(key)
        self._vault.rename(old, new)
