"""`.kb/raters.json.gz`: for whom each line of the ratings notes counts. The keeper publishes it.

The file is rewritten in place: gzip's checksum is what tells a reader that it saw half of it.
"""

import gzip
import json
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import VaultError
from kbvault.markdown.ratings import Rating, Voice, Voices
from kbvault.paths import layout
from kbvault.store import files
from kbvault.store.files import VaultDir

FILE = f"{layout.PLATFORM_STATE}/raters.json.gz"
FORMAT_VERSION = 1
_MAX_BYTES = 32 * 1024 * 1024
_CACHE_SECONDS = 2.0


class Verdicts(NamedTuple):
    since: int  # when the keeper first published them
    voices: list[Voice]  # oldest first


def encode(verdicts: Verdicts) -> bytes:
    return gzip.compress(json.dumps({"version": FORMAT_VERSION, **verdicts._asdict()}).encode(), 1, mtime=0)


def decode(encoded: bytes) -> Verdicts | None:
    with suppress(OSError, EOFError, zlib.error, ValueError):
        data = json.loads(gzip.decompress(encoded))
        if data["version"] == FORMAT_VERSION:
            return Verdicts(data["since"], [Voice(*voice) for voice in data["voices"]])
    return None


def read(vault: VaultDir) -> Verdicts | None:
    """Return None if there is no such file, or only part of one."""
    with suppress(OSError, VaultError):
        return decode(vault.read(FILE, _MAX_BYTES).data)
    return None


class Raters:
    """The published file, looked at only now and then, and only for notes that have ratings."""

    def __init__(self, open_vault: Callable[[], VaultDir]) -> None:
        self._open_vault = open_vault
        self._voices: Voices | None = None
        self._stamp, self._checked = "", float("-inf")
        self.own: set[tuple[str, Rating]] = set()  # given from here, so they count before the keeper says so

    def voices(self) -> Voices | None:
        """Return None where no keeper publishes them."""
        if time.monotonic() - self._checked >= _CACHE_SECONDS:
            self._checked = time.monotonic()
            with suppress(OSError, VaultError), self._open_vault() as vault:
                if (status := vault.status(FILE)) is None:
                    self._voices, self._stamp = None, ""
                elif files.stamp(status) != self._stamp:
                    if verdicts := read(vault):
                        self._voices, self._stamp = Voices(verdicts.voices), files.stamp(status)
                    self._voices = self._voices or Voices([])
        return self._voices
