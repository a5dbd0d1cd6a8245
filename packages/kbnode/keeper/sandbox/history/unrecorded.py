"""The last accepted version of each note that changed while the history was full."""

import hashlib
import logging
from pathlib import Path
from typing import Any

from kbnode.keeper.sandbox.history.commits import Author, Evidence
from kbvault.store import state_files
from kbvault.store.git import blob_id

log = logging.getLogger(__name__)


class Unrecorded:
    """One copy of each note at most, so `cap` is the vault's size. Used under `TrackedNotes.lock`."""

    def __init__(self, folder: Path, cap: int) -> None:
        self._folder = folder
        self._room = cap
        self._sizes: dict[str, int] = {}
        self.blobs: dict[str, str | None] = {}  # None for a note that was deleted
        self.deleters: dict[str, Author] = {}  # of the notes that an operator's command removed
        folder.mkdir(exist_ok=True)
        for file in folder.iterdir():
            header = {} if file.suffix else state_files.load(file)
            if header:
                self._count(header, file.stat().st_size)
            elif file.suffix:
                file.unlink()

    def keep(self, path: str, content: bytes | None, author: Author | None = None) -> None:
        blob = None if content is None else blob_id(content)
        if path in self.blobs and self.blobs[path] == blob:
            return
        header = {"path": path, "blob": blob, "deleter": None if blob else author}
        data = state_files.as_lines([header]) + (content or b"")
        if len(data) > self._room + self._sizes.get(path, 0):
            log.warning("no room for a copy of %a", path[:200])
            return
        try:
            state_files.replace(self._file(path), data)
        except OSError as error:
            log.warning("cannot keep a copy of %a: %s", path[:200], error)
        else:
            self._count(header, len(data))

    def content(self, path: str) -> bytes | None:
        content = self._file(path).read_bytes().partition(b"\n")[2]
        return content if blob_id(content) == self.blobs[path] else None

    def drop(self, path: str) -> None:
        if path in self.blobs:
            self._file(path).unlink(missing_ok=True)
            self._room += self._sizes.pop(path)
            del self.blobs[path]
            self.deleters.pop(path, None)

    def _count(self, header: dict[str, Any], size: int) -> None:
        path = header["path"]
        self._room += self._sizes.get(path, 0) - size
        self.blobs[path], self._sizes[path] = header["blob"], size
        self.deleters.pop(path, None)
        if header["deleter"]:
            name, evidence, action = header["deleter"]
            self.deleters[path] = Author(name, Evidence(evidence), action)

    def _file(self, path: str) -> Path:
        return self._folder / hashlib.sha256(path.encode()).hexdigest()
