"""The folder that a person opens in Obsidian. Only its visible `.md` files are ever read or written."""

import enum
import os
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.vaults.sync.deletions import DeletionLog, Side
from kbfleet.vaults.sync.missing import MissingNotes, folder_ids
from kbfleet.vaults.sync.remote import Address
from kbfleet.vaults.sync.scan import Scan, Scanner
from kbfleet.vaults.sync.similarity import folders_of
from kbvault.errors import NotANote
from kbvault.paths import layout, names
from kbvault.store import state_files
from kbvault.store.files import ChangedMeanwhile, VaultDir
from kbvault.store.git import blob_id
from kbvault.store.lock import try_lock
from kbvault.text.normalize import name_key

STATE_FOLDER = ".kbsync"


class Owner(enum.Enum):
    """The folder for which a state was written."""

    THIS_FOLDER = enum.auto()
    ANOTHER_FOLDER = enum.auto()  # or the state is damaged
    UNSAID = enum.auto()  # release 0.1.0 did not record it


class LocalFolder:
    def __init__(self, path: Path) -> None:
        self.state = path / STATE_FOLDER
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            self._lock = (self.state / "lock").open("wb")
            _hide_from_git(self.state / ".gitignore")
        except OSError as error:
            raise UsageError(f"Cannot use {path} as a folder: {error.strerror}.") from None
        if not try_lock(self._lock.fileno()):
            self._lock.close()
            raise KbfleetError(f"Another sync is running in {path}.", "Let it finish, or stop it.")
        self._files = VaultDir(path)
        self._scanner = Scanner(self._files)
        self._state_file = self.state / "state.json"
        saved = state_files.load(self._state_file)
        # A folder keeps these when it is renamed, or moved on its disk. A copy has others.
        self._id = f"{os.fstatvfs(self._files.fd).f_fsid:x}:{os.fstat(self._files.fd).st_ino}"
        if saved.get("folder") == self._id or not self._state_file.exists():
            self.owner = Owner.THIS_FOLDER
        else:
            self.owner = Owner.UNSAID if saved and "folder" not in saved else Owner.ANOTHER_FOLDER
        self._folder_ids: dict[str, str] = saved.get("folders", {}) if self.owner is Owner.THIS_FOLDER else {}
        self.address = Address.from_dict(saved["address"]) if saved else None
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
        assert self.owner is Owner.THIS_FOLDER
        ids = self._folder_ids | folder_ids(self._files, self.base)
        in_use = {folder for path in self.base for folder in folders_of(path)}
        self._folder_ids = {folder: ids[folder] for folder in sorted(in_use & ids.keys())}
        state = {
            "folder": self._id,
            "folders": self._folder_ids,
            "address": self.address and asdict(self.address),
            "base": dict(self.base),
            "unsent_renames": dict(self.unsent_renames),
            "deletions": {side: asdict(log) for side, log in self.deletions.items()},
        }
        if self.address and state != self._saved and self._is_in_place():
            state_files.save(self._state_file, state, durable=True)
            self._saved = state

    def take_over(self, base: dict[str, str]) -> None:
        """Make the state this folder's own, with the agreed versions that can be believed."""
        self.base, self.owner = base, Owner.THIS_FOLDER

    def changed_after_state(self, path: str) -> bool:
        """Check that a note was edited, or its folder lost a file, after the state was put here."""
        with suppress(OSError):
            status = next(filter(None, map(self._files.status, (path, *folders_of(path)))), None)
            return (status or os.fstat(self._files.fd)).st_mtime_ns >= self._state_file.stat().st_ctime_ns
        return False

    def require_in_place(self) -> None:
        if not self._is_in_place():
            raise KbfleetError(
                f"{self.state.parent} was moved, removed or unmounted during the sync.",
                "Stop this sync, and start it again where the folder is.",
            )

    def scan(self) -> Scan:
        scan = self._scanner.scan()
        MissingNotes(self._files, self._scanner, scan, self.base, self._folder_ids).explain()
        self.require_in_place()
        return scan

    def has(self, path: str) -> bool:
        """Say whether anything is at the path, or may be."""
        try:
            return self._files.status(path) is not None
        except OSError:
            return True

    def make_folders(self, folders: list[str]) -> None:
        """Make those top folders that are not here under any spelling, and that no known note will bring."""
        present = set(map(name_key, self._files.names()))
        present.update(name_key(path.partition("/")[0]) for path in self.base)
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

    def _is_in_place(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self._lock.fileno()), (self.state / "lock").stat())
        return False


def _hide_from_git(ignore_file: Path) -> None:
    """People keep their notes in Git, which must not take the state and the cache along."""
    if not ignore_file.exists() or not ignore_file.stat().st_size:
        ignore_file.write_text("*\n", encoding="utf-8")


def _trash_path(path: str, blob: str) -> str:
    when = time.strftime(layout.TRASH_TIME_FORMAT, time.gmtime())
    return f"{layout.TRASH_FOLDER}/{when}-{blob[:7]}/{path}"
