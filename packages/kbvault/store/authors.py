"""`.kb/authors.json.gz`: who last changed each note, as the history has it. The keeper publishes it.

A note is listed by a hash of its path and its bytes, so that newer text is never put down to an earlier
author. The file is rewritten in place: gzip's checksum is what tells a reader that it saw half of it.
"""

import gzip
import hashlib
import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import VaultError
from kbvault.paths import layout
from kbvault.store import files
from kbvault.store.files import VaultDir

FILE = f"{layout.PLATFORM_STATE}/authors.json.gz"
FORMAT_VERSION = 1
_MAX_BYTES = 32 * 1024 * 1024
_RETRY_SECONDS, _CACHE_SECONDS = 2.0, 20.0  # after a miss; at any time


class Byline(NamedTuple):
    author: str = ""
    evidence: str = "unknown"

    def __str__(self) -> str:
        return f"by {self.author}{'' if self.evidence == 'proven' else ' (claimed)'}" if self.author else ""


def revision_key(path: str, blob: str) -> str:
    return hashlib.sha256(f"{path}\0{blob}".encode()).hexdigest()[:16]


def encode(bylines: Mapping[str, Byline]) -> bytes:
    keys = defaultdict(list)
    for key, byline in bylines.items():
        keys[byline].append(key)
    authors = [[*byline, own] for byline, own in keys.items()]
    return gzip.compress(json.dumps({"version": FORMAT_VERSION, "authors": authors}).encode(), 1, mtime=0)


class Bylines:
    """The published file, looked at only now and then, so that a search costs NFS nothing more."""

    def __init__(self, open_vault: Callable[[], VaultDir]) -> None:
        self._open_vault = open_vault
        self._known: dict[str, Byline] = {}
        self._stamp, self._checked = "", float("-inf")

    def of(self, key: str) -> Byline:
        if time.monotonic() - self._checked > (_CACHE_SECONDS if key in self._known else _RETRY_SECONDS):
            self._read()
        return self._known.get(key, Byline())

    def keys_of(self, author: str) -> list[str] | None:
        """List the notes that someone changed last. None where no keeper publishes authors."""
        self._read()
        names = (author.casefold(), f"person:{author.casefold()}")
        return (
            [key for key, one in self._known.items() if one.author.casefold() in names]
            if self._stamp
            else None
        )

    def _read(self) -> None:
        self._checked = time.monotonic()
        with suppress(OSError, VaultError, EOFError, zlib.error, ValueError), self._open_vault() as vault:
            if (status := vault.status(FILE)) and files.stamp(status) != self._stamp:
                data = json.loads(gzip.decompress(vault.read(FILE, _MAX_BYTES).data))
                known: dict[str, Byline] = {}
                for author, evidence, keys in data["authors"] if data["version"] == FORMAT_VERSION else ():
                    known |= dict.fromkeys(keys, Byline(author, evidence))
                self._known, self._stamp = known, files.stamp(status)
