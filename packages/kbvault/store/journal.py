"""The change journal: the keeper appends the paths that changed, and servers read on from where they were.

The file is lines of JSON. The first is `{"version", "id", "start"}`; each other one is a path, of a note
or of a folder, to look at again. `start` counts the bytes dropped from the front, so that positions stay
valid when the file is shortened. A new `id` means that changes may have been missed.

The journal is trusted only while its writer shows two signs of life: an exclusive lock, which ends the
moment it stops or is killed, and a recent modification time, which ages if it hangs.
"""

import errno
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import NotANote
from kbvault.paths.layout import JOURNAL_FILE, JOURNAL_FOLDER
from kbvault.store.files import VaultDir
from kbvault.store.lock import is_write_locked, try_lock

FORMAT_VERSION = 1
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0
MAX_BYTES = 2 * 1024 * 1024
_HEADER_BYTES = 128
_NEXT_FILE = JOURNAL_FILE + ".next"


class Position(NamedTuple):
    journal: str
    offset: int


class Changes(NamedTuple):
    position: Position
    paths: list[str] | None  # None: the journal does not reach back to the reader's position


class JournalWriter:
    """Make one once the watches are in place. Use it from one thread.

    After any `OSError` it has let go of the journal, so servers compare metadata until `restart` works.
    """

    def __init__(self, vault: VaultDir) -> None:
        self._vault = vault
        self._descriptor: int | None = None
        self.restart()

    @property
    def alive(self) -> bool:
        return self._descriptor is not None

    def restart(self) -> None:
        """Tell every reader to compare the whole vault: after an overflow, or a failure to write."""
        self._id = os.urandom(8).hex()
        self._publish(0, b"")

    def append(self, paths: Iterable[str]) -> None:
        if self._descriptor is None:
            return
        lines = "".join(json.dumps(path) + "\n" for path in paths).encode()
        try:
            _write_all(self._descriptor, lines)
            self._size += len(lines)
            if self._size > MAX_BYTES:
                tail = os.pread(self._descriptor, MAX_BYTES // 4, _HEADER_BYTES + self._size - MAX_BYTES // 4)
                kept = tail.partition(b"\n")[2]
                self._publish(self._start + self._size - len(kept), kept)
        except OSError:
            self.close()
            raise

    def beat(self) -> None:
        """Call every `BEAT_SECONDS`, and only when every event so far has been appended."""
        if self._descriptor is not None:
            os.utime(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _publish(self, start: int, lines: bytes) -> None:
        self.close()
        self._vault.make_folder(JOURNAL_FOLDER)
        with suppress(FileNotFoundError):
            self._vault.remove(_NEXT_FILE)
        descriptor = self._vault.open(_NEXT_FILE, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND)
        try:
            if not try_lock(descriptor):
                raise OSError(errno.EBUSY, "someone else locked the new journal", _NEXT_FILE)
            os.fchmod(descriptor, 0o644)
            header = json.dumps({"version": FORMAT_VERSION, "id": self._id, "start": start})
            _write_all(descriptor, header.ljust(_HEADER_BYTES - 1).encode() + b"\n" + lines)
            self._vault.rename(_NEXT_FILE, JOURNAL_FILE)
        except BaseException:
            os.close(descriptor)
            raise
        self._descriptor, self._start, self._size = descriptor, start, len(lines)


class JournalReader:
    """Keeps the journal open, so that a look at an unchanged vault is three NFS calls at most."""

    def __init__(self, vault_path: str, *, bypass_cache: bool = False) -> None:
        self._vault_path = vault_path
        self._flags = os.O_RDONLY | (getattr(os, "O_DIRECT", 0) if bypass_cache else 0)
        self._descriptor: int | None = None
        self._beat = 0.0
        self._looked_at = self._beat_seen_at = float("-inf")

    def changes_since(self, position: Position | None) -> Changes | None:
        """Read what has changed. Returns None when no live keeper vouches for the journal."""
        for _attempt in ("with the file already open", "with the file now at that path"):
            try:
                descriptor = self._open() if self._descriptor is None else self._descriptor
                if is_write_locked(descriptor) and self._is_beating(descriptor):
                    return self._read(descriptor, position)
            except (OSError, NotANote, ValueError, KeyError, TypeError):
                pass
            self.close()
        return None

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _open(self) -> int:
        with VaultDir(self._vault_path) as vault:
            self._descriptor = vault.open(JOURNAL_FILE, self._flags)
        header = json.loads(os.pread(self._descriptor, _HEADER_BYTES, 0))
        if header["version"] != FORMAT_VERSION:
            raise ValueError("a journal in another format")
        self._id, self._start = str(header["id"]), int(header["start"])
        return self._descriptor

    def _is_beating(self, descriptor: int) -> bool:
        beat, now = os.fstat(descriptor).st_mtime, time.monotonic()
        # Seeing it move is proof even when this machine's clock disagrees with the node's.
        if beat != self._beat and now - self._looked_at < SILENCE_SECONDS:
            self._beat_seen_at = now
        self._beat, self._looked_at = beat, now
        return abs(time.time() - beat) < SILENCE_SECONDS or now - self._beat_seen_at < SILENCE_SECONDS

    def _read(self, descriptor: int, position: Position | None) -> Changes:
        known = position is not None and position.journal == self._id and position.offset >= self._start
        offset = position.offset if position and known else self._start
        data, block = b"", 4096
        while True:
            more = os.pread(descriptor, block, _HEADER_BYTES + offset - self._start + len(data))
            data += more
            if len(more) < block:
                break
            block = MAX_BYTES // 4
        whole = data[: data.rfind(b"\n") + 1]
        paths = list(dict.fromkeys(str(json.loads(line)) for line in whole.splitlines())) if known else None
        return Changes(Position(self._id, offset + len(whole)), paths)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
