"""Writes the platform's own files in the vault."""

import os
import threading
from collections.abc import Collection

from kbnode.keeper.filesystem import modes
from kbvault.store.files import VaultDir, split


class Publisher:
    """The platform's folders are append-only, which forbids renames, so files are rewritten in place."""

    def __init__(self, vault: VaultDir, gid: int) -> None:
        self._vault = vault
        self._gid = gid
        self._lock = threading.Lock()
        self._published: dict[str, int] = {}

    def keep_only(self, folder: str, paths: Collection[str]) -> None:
        """Remove the other files of a folder, which must lie below one of the append-only ones."""
        with self._lock:
            for path, _status in self._vault.entries(folder):
                if path not in paths:
                    self._vault.remove(path)
                    self._published.pop(path, None)

    def publish(self, path: str, text: str | bytes) -> None:
        """Write one of the platform's files.

        It costs nothing when the text is what it was, so call it freely.
        """
        data = text.encode() if isinstance(text, str) else text
        with self._lock:
            if self._published.get(path) == hash(data):
                return
            self._published.pop(path, None)
            with self._vault.folder(split(path)[0], create=True):
                descriptor = self._vault.open(path, os.O_RDWR | os.O_CREAT)
            with open(descriptor, "r+b") as file:
                modes.repair(descriptor, modes.READ_ONLY_NOTE_MODE, self._gid)
                if file.read() != data:
                    # The old blocks are written over, so a full vault stops only a file that grows.
                    file.seek(0)
                    file.write(data)
                    file.truncate()
            self._published[path] = hash(data)
