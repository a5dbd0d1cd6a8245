"""The folder that a person opens in Obsidian. Only its visible `.md` files are ever read or written."""

import os
import stat
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.vaults.sync.remote import Address
from kbvault import layout, names
from kbvault.errors import NotANote
from kbvault.files import ChangedMeanwhile, VaultDir, stamp
from kbvault.folding import name_key
from kbvault.keeper import rules, storage
from kbvault.keeper.git import blob_id
from kbvault.lock import try_lock

STATE_FOLDER = ".kbsync"


@dataclass
class Scan:
    notes: dict[str, str] = field(default_factory=dict)  # path to blob id
    unreadable: dict[str, str] = field(default_factory=dict)  # path to reason
    attachments: int = 0


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self.state = path / STATE_FOLDER
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            self._lock = (self.state / "lock").open("wb")
        except OSError as error:
            raise UsageError(f"Cannot use {path} as a folder: {error.strerror}.") from None
        if not try_lock(self._lock.fileno()):
            self._lock.close()
            raise KbfleetError(f"Another sync is running in {path}.", "Let it finish, or stop it.")
        self._files = VaultDir(path)
        self._hashed: dict[str, tuple[str, str]] = {}
        saved = storage.load(self.state / "state.json")
        self.address = Address(**saved["address"]) if saved else None
        # Each note's blob when both sides last agreed on it.
        self.base: dict[str, str] = saved.get("base", {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()
        self._lock.close()

    def save(self) -> None:
        if self.address:
            state = {"address": asdict(self.address), "base": self.base}
            storage.save(self.state / "state.json", state, durable=True)

    def scan(self) -> Scan:
        scan = Scan()
        for path, status in self._files.walk(enter=names.is_visible):
            if names.is_visible(path) and not stat.S_ISDIR(status.st_mode):
                if names.has_note_suffix(path):
                    self._hash(path, status, scan)
                else:
                    scan.attachments += 1
        for path in self.base.keys() - scan.notes.keys() - scan.unreadable.keys():
            self._find_unlisted(path, scan)
        return scan

    def read(self, path: str) -> bytes:
        return self._files.read(path).data

    def write(self, path: str, content: bytes, replacing: str | None) -> None:
        """Raises `ChangedMeanwhile` unless the file is still the blob `replacing`, or still absent."""
        self._files.write(path, content, seen=self._require(path, replacing))

    def trash(self, path: str, blob: str) -> None:
        """To Obsidian's own bin: a deletion in the vault never destroys a person's copy."""
        self._require(path, blob)
        when = time.strftime(layout.TRASH_TIME_FORMAT, time.gmtime())
        self._files.rename(path, f"{layout.TRASH_FOLDER}/{when}-{blob[:7]}/{path}")

    def _require(self, path: str, blob: str | None) -> os.stat_result | None:
        if self._files.status(path) is None:
            if blob is None:
                return None
        elif blob is None:
            raise ChangedMeanwhile("another file here has this name, or one that differs only by case")
        else:
            content, status = self._files.read(path)
            if blob_id(content) == blob:
                return status
        raise ChangedMeanwhile("it changed during the sync")

    def _hash(self, path: str, status: os.stat_result, scan: Scan) -> None:
        seen, blob = self._hashed.get(path, ("", ""))
        try:
            if seen != stamp(status):
                blob = blob_id(self.read(path))
                # A second save within the same tick of the clock would leave the same stamp.
                if time.time() - status.st_ctime > 2:
                    self._hashed[path] = (stamp(status), blob)
            scan.notes[path] = blob
        except NotANote:
            scan.unreadable[path] = rules.TOO_LARGE if stat.S_ISREG(status.st_mode) else "not a plain file"
        except OSError as error:
            scan.unreadable[path] = error.strerror or str(error)

    def _find_unlisted(self, path: str, scan: Scan) -> None:
        """A note that the walk missed is deleted only if it is really gone.

        Its folder may be unreadable, or the disk may ignore case and list it under another spelling.
        """
        try:
            status = self._files.status(path)
        except OSError as error:
            scan.unreadable[path] = error.strerror or str(error)
            return
        if status and stat.S_ISREG(status.st_mode):
            for other in scan.notes.keys() - self.base.keys():
                if name_key(other) == name_key(path):
                    del scan.notes[other]
            self._hash(path, status, scan)
