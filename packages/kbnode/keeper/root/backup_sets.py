"""Which backups on the storages are whose.

Each vault writes to a set of its own, the folder kbfleet-backups/FLEET/VOLUME.RANDOM of a storage. Names and
volumes recur on a reinstalled node, so only the node's record of the vault says which set that is. A vault
that was lost with its record leaves a set that looks just like that of a live vault on another Proxmox with
the same names, so a node deletes only from the sets that it writes.
"""

import calendar
import fcntl
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from kbnode.keeper.root.storages import FileStorage, file_storages
from kbvault.errors import OperationFailed
from kbvault.store import state_files
from kbwire.codec import parse_object
from kbwire.errors import Refused
from kbwire.keeper.backup_format import StoredBackup
from kbwire.records import checked

RECORDS = Path("/var/lib/kbfleet/backups")
_CARRIED = "record.json"
_FOLDER = "kbfleet-backups"
_TIME = "%Y%m%dT%H%M%SZ"
_FILE = re.compile(r"([a-z0-9-]+)-(\d{8}T\d{6}Z)\.tar")


@dataclass
class Record:
    """What the node remembers of one vault's backups. It stays through a rename and an archive."""

    own_set: str
    storages: list[str] = field(default_factory=list)  # that may hold some, the last one used first
    adopted: list[str] = field(default_factory=list)  # the lost vaults' sets that it was restored from

    @property
    def sets(self) -> set[str]:
        return {self.own_set, *self.adopted}

    @classmethod
    def of(cls, volume: str) -> "Record":
        saved = state_files.load(_record_file(volume))
        return cls(**saved) if saved else cls(f"{volume}.{secrets.token_hex(4)}")

    def save(self, *used: str) -> None:
        self.storages = list(dict.fromkeys([*used, *self.storages]))
        volume = volume_of(self.own_set)
        if (RECORDS / volume).is_dir():
            state_files.save(RECORDS / volume / _CARRIED, asdict(self), durable=True)
        state_files.save(_record_file(volume), asdict(self), durable=True)


def carry_record(volume: str, folder: Path) -> None:
    """Keep a vault's record in a folder that travels with it, too. A record that is there already wins.

    The node's own copy stays when the vault leaves, so that an erasure finds the backups on its storages.
    """
    folder.mkdir(mode=0o700, exist_ok=True)
    RECORDS.mkdir(mode=0o700, parents=True, exist_ok=True)
    stop_carrying(volume)
    (RECORDS / volume).symlink_to(folder)
    carried = state_files.load(folder / _CARRIED)
    (Record(**carried) if carried else Record.of(volume)).save()


def stop_carrying(volume: str) -> None:
    (RECORDS / volume).unlink(missing_ok=True)


@contextmanager
def turn() -> Iterator[None]:
    """The node's vaults take turns, so that no two count on the same free space."""
    RECORDS.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(RECORDS, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def fleet_folder(storage: FileStorage, fleet: str) -> Path:
    return storage.path / _FOLDER / fleet


def file_name(workspace: str, moment: int) -> str:
    return f"{workspace}-{time.strftime(_TIME, time.gmtime(moment))}.tar"


def volume_of(backup_set: str) -> str:
    return backup_set.rpartition(".")[0]


def set_of(backup: StoredBackup) -> str:
    return Path(backup.path).parent.name


def all_backups(storages: list[FileStorage], fleet: str, record: Record) -> list[StoredBackup]:
    """List the fleet's backups on the storages that are online, newest first."""
    found: dict[Path, StoredBackup] = {}
    for storage in (storage for storage in storages if storage.online):
        for path in fleet_folder(storage, fleet).glob("*.*/*.tar"):
            if match := _FILE.fullmatch(path.name):
                with suppress(FileNotFoundError, ValueError):  # another node may be rotating
                    # Two storages can be one folder.
                    found[path.resolve()] = StoredBackup(
                        name=path.stem,
                        workspace=match[1],
                        time=calendar.timegm(time.strptime(match[2], _TIME)),
                        size=path.stat().st_size,
                        storage=storage.name,
                        path=str(path),
                        volume=volume_of(path.parent.name),
                        origin="this vault" if path.parent.name in record.sets else "another vault",
                    )
    return sorted(found.values(), key=lambda backup: backup.time, reverse=True)


def lost_sets(backups: list[StoredBackup], workspace: str, others: Collection[str]) -> set[str]:
    """Name the sets whose vault last had this name, and is none of the fleet's `others`."""
    last_names = {set_of(backup): backup.workspace for backup in reversed(backups)}
    taken = {name for volume in others for name in Record.of(volume).adopted}
    named = {name for name, last in last_names.items() if last == workspace}
    return {name for name in named - taken if volume_of(name) not in others}


def answer(workspace: str, operation: str, line: bytes) -> str:
    """Do `kb keeper backups`. Its request names the fleet, the vault's volume and the other volumes."""
    match operation, parse_object(line):
        case "list", {"fleet": str(fleet), "volume": str(volume), "others": list(others)}:
            return json.dumps([asdict(backup) for backup in listing(fleet, workspace, volume, others)]) + "\n"
        case "adopt", {"volume": str(volume), "backup": dict(backup)}:
            adopt(volume, checked(StoredBackup, backup))
            return ""
        case "erase", {"fleet": str(fleet), "volume": str(volume), "others": list() | None as kept}:
            return "".join(f"{warning}\n" for warning in erase(fleet, workspace, volume, kept))
    raise Refused("This is not a request about backups.", "Use the `kbfleet` command.")


def listing(fleet: str, workspace: str, volume: str, others: Collection[str]) -> list[StoredBackup]:
    """List a vault's own backups, and all that were made under its name."""
    record = Record.of(volume)
    backups = all_backups(file_storages(), fleet, record)
    lost = lost_sets(backups, workspace, others) - record.sets
    return [
        replace(backup, origin="lost vault") if set_of(backup) in lost else backup
        for backup in backups
        if backup.workspace == workspace or set_of(backup) in lost | record.sets
    ]


def adopt(volume: str, backup: StoredBackup) -> None:
    """List a lost vault's set with the vault that was restored from it."""
    with turn():
        record = Record.of(volume)
        record.adopted.append(set_of(backup))
        record.save()


def erase(fleet: str, workspace: str, volume: str, others: Collection[str] | None) -> list[str]:
    """Delete a vault's backups, and return warnings. With `others`, they name its namesakes' backups too."""
    with turn():
        record = Record.of(volume)
        storages = [storage for storage in file_storages() if not storage.is_other_nodes]
        for storage in (storage for storage in storages if storage.online):
            _delete_set(storage, fleet, record.own_set)
        left = all_backups(storages, fleet, record)
        foreign = {*record.adopted, *(() if others is None else lost_sets(left, workspace, others))}
        offline = {storage.name: storage for storage in storages if not storage.online}
        if waiting := ", ".join(name for name in record.storages if name in offline):
            raise OperationFailed(
                f"Backups of {workspace} are on {waiting}, which is offline or disabled.",
                f"Bring it back or remove it from Proxmox, then run `kbfleet workspace purge {workspace}`.",
            )
        _record_file(volume).unlink(missing_ok=True)
    known = {storage.name for storage in storages}
    warnings = [
        f"{folder} holds backups of a vault {workspace} that this node did not write, so they are kept. "
        "If it was lost in a reinstall, and is not another Proxmox's, delete that folder."
        for folder in sorted({Path(one.path).parent for one in left if set_of(one) in foreign})
    ]
    return warnings + [
        f"This node no longer has the storage {name}. "
        f"If backups of {workspace} are still on it, delete them by hand: {_FOLDER}/{fleet}/{record.own_set}."
        for name in record.storages
        if name not in known
    ]


def _delete_set(storage: FileStorage, fleet: str, name: str) -> None:
    folder = fleet_folder(storage, fleet)
    if os.path.isdir(folder / name):
        shutil.rmtree(folder / name)
        with suppress(OSError):  # other vaults' backups are there
            folder.rmdir()
            folder.parent.rmdir()


def _record_file(volume: str) -> Path:
    return RECORDS / f"{volume}.json"
