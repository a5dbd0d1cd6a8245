"""Changes that the keeper itself makes to notes, each in its author's name."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from kbnode.keeper.filesystem import modes
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.history.commits import Author
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.errors import LockTimeout, NotANote
from kbvault.paths.conflict_copies import originals_of
from kbvault.store.files import VaultDir, split
from kbvault.store.git import blob_id
from kbvault.store.lock import vault_lock


class Editor:
    """Get one from `Editing.as_author`. Failures are `OSError`."""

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

    def originals(self, path: str) -> list[bytes | None]:
        """Return the last accepted version of each note of which this path names a conflict copy."""
        with self._tracked.lock:
            return [self._tracked.last_version(note) for note in originals_of(path, self._tracked.blobs.keys)]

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


class Editing:
    """Lets one operation at a time change notes."""

    def __init__(self, vault: VaultDir, tracked: TrackedNotes, guard: Guard, lock_seconds: float) -> None:
        self._vault = vault
        self._tracked = tracked
        self._guard = guard
        self._lock_seconds = lock_seconds
        self._one_editor = threading.RLock()

    @contextmanager
    def as_author(self, author: Author, *, insist: bool = False) -> Iterator[Editor]:
        """Change notes under the vault's lock; on the way out, the changes are committed.

        Raises `LockTimeout` if a guest keeps the lock, unless `insist` says to go ahead without it.
        """
        editor = Editor(self._vault, self._tracked, author)
        with self._one_editor:
            try:
                with ExitStack() as stack:
                    with suppress(*([LockTimeout] if insist else [])):
                        self._take_lock(stack)
                    self._guard.catch_up()
                    yield editor
            finally:
                if editor.announced:
                    self._guard.catch_up()
                for key in editor.announced:
                    self._tracked.expected.pop(key, None)

    def _take_lock(self, stack: ExitStack) -> None:
        try:
            stack.enter_context(vault_lock(self._vault, self._lock_seconds))
        except BlockingIOError:  # a guest keeps its delegation on the lock's file
            raise LockTimeout("A VM will not let go of the vault's lock. Try again in two minutes.") from None
