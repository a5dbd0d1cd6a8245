"""Puts a backup on a Proxmox storage, and keeps the last few that differ."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from kbnode.keeper.root import backup_sets
from kbnode.keeper.root.backup_sets import Record, set_of
from kbnode.keeper.root.storages import FileStorage, file_storages, fit_for_backups
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbwire.errors import Refused
from kbwire.keeper import backup_format
from kbwire.keeper.backup_format import StoredBackup
from kbwire.keeper.messages import ReportBackup
from kbwire.keeper.workspace import StorageSchedule

_MOST_LEFT_FREE = 20 * 2**30


def store(
    workspace: Workspace, schedule: StorageSchedule, file: IO[bytes], manifest: dict[str, Any]
) -> ReportBackup:
    """Try each storage that may be used, the best first. The caller has the node's turn."""
    record, storages = Record.of(workspace.volume), file_storages()
    fit = fit_for_backups(storages, schedule.storage)
    fit.sort(key=lambda one: (not one.shared, [one.name] != record.storages[:1], -one.free, one.name))
    empty, problems = backup_format.is_empty(manifest), []
    for storage in fit:
        folder = backup_sets.fleet_folder(storage, workspace.fleet) / record.own_set
        try:
            if not storage.online:
                raise OperationFailed("it is offline")
            if not empty:
                present = backup_sets.all_backups(storages, workspace.fleet, record)
                _add(workspace, record, storage, folder, present, file, manifest)
        except (OperationFailed, Refused, OSError) as error:
            problems.append(f"{storage.name} cannot be used: {getattr(error, 'strerror', None) or error}.")
            continue
        if not empty:
            _rotate(workspace.fleet, record, storages, schedule.keep)
        place = f"{storage.name} ({folder.parent})"
        return ReportBackup("", place, storage.shared, " ".join(problems), empty)
    raise OperationFailed(" ".join(problems))


def _add(
    workspace: Workspace,
    record: Record,
    storage: FileStorage,
    folder: Path,
    present: list[StoredBackup],
    file: IO[bytes],
    manifest: dict[str, Any],
) -> None:
    last = next((one for one in present if set_of(one) == record.own_set), None)
    before = _manifest_of(last) if last and Path(last.path).parent.resolve() == folder.resolve() else None
    same_work = before is not None and backup_format.work_in(before) == backup_format.work_in(manifest)
    if before and same_work and backup_format.usage_in(before) == backup_format.usage_in(manifest):
        return
    # Names must sort in the order of their making, even if the clock was set back.
    named = (one.time + 1 for one in present if one is last or one.workspace == workspace.name)
    name = backup_sets.file_name(workspace.name, max([int(time.time()), *named]))
    partial = folder / "partial"
    try:
        partial.unlink(missing_ok=True)
        _require_room(storage, file.seek(0, os.SEEK_END))
        _make_private(folder)
        record.save(storage.name)
        _write(file, partial)
        partial.rename(folder / name)
    finally:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
            for made in (folder, *folder.parents[:2]):
                made.rmdir()  # only if it is empty
    _sync(folder)
    if last and same_work:  # agents have only read, which must not push an older backup out
        Path(last.path).unlink()


def _manifest_of(backup: StoredBackup) -> dict[str, Any] | None:
    """None if it is damaged, so that a new one is written."""
    try:
        with open(backup.path, "rb") as file:
            return backup_format.verify(file)
    except (Refused, OSError):
        return None


def _require_room(storage: FileStorage, size: int) -> None:
    disk = shutil.disk_usage(storage.path)
    left_free = min(disk.total // 10, _MOST_LEFT_FREE)
    if disk.free - size < left_free:
        raise OperationFailed(
            f"it has {disk.free >> 20:,} MiB free, the backup takes {-(-size >> 20):,}, "
            f"and {left_free >> 20:,} must stay free"
        )


def _make_private(folder: Path) -> None:
    for one in (folder.parent.parent, folder.parent, folder):
        one.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)
    if folder.stat().st_mode & 0o077:
        raise OperationFailed(
            "it would let other accounts read the backups (for SMB, add the mount option dir_mode=0700)"
        )


def _write(file: IO[bytes], path: Path) -> None:
    file.seek(0)
    with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "w+b") as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        os.fsync(copy.fileno())
        copy.seek(0)
        backup_format.verify(copy)


def _sync(folder: Path) -> None:
    """The new name must be on disk before an old backup goes."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network filesystems cannot, and need not
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _rotate(fleet: str, record: Record, storages: list[FileStorage], keep: int) -> None:
    backups = backup_sets.all_backups(storages, fleet, record)
    own = [backup for backup in backups if set_of(backup) == record.own_set]
    for backup in own[keep:]:
        Path(backup.path).unlink()
