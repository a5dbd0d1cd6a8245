"""The folder that a person opens in Obsidian. Only its visible `.md` files are ever read or written."""

import mimetypes
import os
import stat
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.vaults.sync.deletions import DeletionLog, Side
from kbfleet.vaults.sync.remote import Address
from kbvault.errors import NotANote
from kbvault.paths import layout, names
from kbvault.store import policy, state_files
from kbvault.store.files import ChangedMeanwhile, VaultDir, stamp
from kbvault.store.git import blob_id
from kbvault.store.lock import try_lock
from kbvault.text.normalize import name_key

STATE_FOLDER = ".kbsync"


@dataclass
class Scan:
    notes: dict[str, str] = field(default_factory=dict)  # path to blob id
    unreadable: dict[str, str] = field(default_factory=dict)  # path to reason
    attachments: int = 0


def reason_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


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
        saved = state_files.load(self.state / "state.json")
        self.address = Address(**saved["address"]) if saved else None
        # Each note's blob when both sides last agreed on it.
        self.base: dict[str, str] = saved.get("base", {})
        self.unsent_renames: dict[str, str] = saved.get("unsent_renames", {})
        self.deletions = {side: DeletionLog(**saved.get("deletions", {}).get(side, {})) for side in Side}
        self._saved: object = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()
        self._lock.close()

    def save(self) -> None:
        """Write down what the next sync must know, if that has changed."""
        state = {
            "address": self.address and asdict(self.address),
            "base": dict(self.base),
            "unsent_renames": dict(self.unsent_renames),
            "deletions": {side: asdict(log) for side, log in self.deletions.items()},
        }
        if self.address and state != self._saved:
            state_files.save(self.state / "state.json", state, durable=True)
            self._saved = state

    def scan(self) -> Scan:
        scan = Scan()
        other_texts = []
        for path, status in self._files.walk(enter=names.is_visible):
            if stat.S_ISDIR(status.st_mode):
                continue
            if names.is_visible(path) and names.has_note_suffix(path):
                self._hash(path, status, scan)
            else:
                scan.attachments += names.is_visible(path)
                if status.st_size and (mimetypes.guess_type(path)[0] or "text/").startswith("text/"):
                    other_texts.append((path, status))
        for path in self.base.keys() - scan.notes.keys() - scan.unreadable.keys():
            self._find_unlisted(path, scan)
        self._find_renamed_away(other_texts, scan)
        return scan

    def has(self, path: str) -> bool:
        """Say whether anything is at the path, or may be."""
        try:
            return self._files.status(path) is not None
        except OSError:
            return True

    def make_folders(self, folders: list[str]) -> None:
        """Make those top folders that are not here under any spelling."""
        present = set(map(name_key, self._files.names()))
        for folder in folders:
            if name_key(folder) not in present and names.is_visible(folder):
                with suppress(OSError):
                    self._files.make_folder(folder)

    def remove_empty_folders(self, top: str) -> None:
        self._files.remove_empty_folders(top)

    def read(self, path: str) -> bytes:
        return self._files.read(path).data

    def read_start(self, path: str, size: int) -> bytes | None:
        """Read the first bytes of a file of any length, or return None if it cannot be read."""
        with suppress(OSError, NotANote), open(self._files.open(path), "rb") as file:
            return file.read(size)
        return None

    def write(self, path: str, content: bytes, replacing: str | None) -> None:
        """Write a note.

        Raises `ChangedMeanwhile` unless the file is still the blob `replacing`, or still absent.
        """
        self._files.write(path, content, seen=self._require(path, replacing))

    def rename(self, old: str, new: str) -> None:
        """Move a note, never over another file."""
        source, target = self._files.status(old), self._files.status(new)
        # On a disk that ignores case, both names can be the same file.
        if not (source and target and os.path.samestat(source, target)):
            self._require(new, None)
        self._files.rename(old, new)

    def trash(self, path: str, blob: str) -> None:
        """Move a note to Obsidian's own bin: a deletion in the vault never destroys a person's copy."""
        self._require(path, blob)
        self._files.rename(path, _trash_path(path, blob))

    def copy_to_trash(self, path: str, content: bytes) -> str:
        """Keep a version of a note where no sync will send it. Returns the copy's path."""
        copy = _trash_path(path, blob_id(content))
        self._files.write(copy, content)
        return copy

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
            scan.unreadable[path] = policy.TOO_LARGE if stat.S_ISREG(status.st_mode) else "not a plain file"
        except OSError as error:
            scan.unreadable[path] = reason_of(error)

    def _find_renamed_away(self, other_texts: list[tuple[str, os.stat_result]], scan: Scan) -> None:
        """A note that became `plan.txt` or `.plan.md` is a rename that cannot be sent, not a deletion."""
        missing = self.base.keys() - scan.notes.keys() - scan.unreadable.keys()
        others = Scan()
        for path, status in other_texts if missing else ():
            self._hash(path, status, others)
        by_blob = {blob: path for path, blob in others.notes.items()}
        for path in missing:
            if other := by_blob.get(self.base[path]):
                scan.unreadable[path] = (
                    f"it stays in the vault while its text is in {other}, which is not synced"
                )

    def _find_unlisted(self, path: str, scan: Scan) -> None:
        """A note that the walk missed is deleted only if it is really gone.

        Its folder may be unreadable, or the disk may ignore case and list it under another spelling.
        """
        try:
            status = self._files.status(path)
        except OSError as error:
            scan.unreadable[path] = reason_of(error)
            return
        if status and stat.S_ISREG(status.st_mode):
            for other in scan.notes.keys() - self.base.keys():
                if name_key(other) == name_key(path):
                    del scan.notes[other]
            self._hash(path, status, scan)


def _trash_path(path: str, blob: str) -> str:
    when = time.strftime(layout.TRASH_TIME_FORMAT, time.gmtime())
    return f"{layout.TRASH_FOLDER}/{when}-{blob[:7]}/{path}"
