"""What `kbfleet status` learns about a keeper."""

import os
import time
from typing import TYPE_CHECKING, Any

from kbvault.keeper.filesystem import modes
from kbvault.keeper.filesystem.prepare import is_pinned
from kbvault.store import state_files

if TYPE_CHECKING:
    from kbvault.keeper.sandbox.service import Keeper

_WEEK = 7 * 86400
_NEARLY_FULL = 0.9


def write_status(keeper: "Keeper", *, running: bool = True) -> None:
    state_files.save(keeper.workspace.state / "status.json", {"running": running, **status_of(keeper)})


def status_of(keeper: "Keeper") -> dict[str, Any]:
    disk = os.fstatvfs(keeper.vault.fd)
    recorder, quarantine = keeper.recorder, keeper.quarantine
    status = {
        "updated": int(time.time()),
        "started": keeper.started,
        "swept": keeper.guard.swept,
        "notes": len(keeper.tracked.blobs),
        "journal": keeper.watcher.journal_alive,
        "active_agents": sorted({session.agent for session in keeper.usage.active().values()}),
        "vault": {"size": disk.f_blocks * disk.f_frsize, "free": disk.f_bavail * disk.f_frsize},
        "history": {
            "size": recorder.size,
            "cap": recorder.cap,
            "full": recorder.full,
            "last_commit": recorder.last_commit_time,
        },
        "quarantine": {
            "items": len(quarantine.items()),
            "size": quarantine.size,
            "cap": quarantine.cap,
            "dropped": quarantine.dropped["count"],
        },
        "backup": state_files.load(keeper.workspace.state / "backup.json") or None,
    }
    return {**status, "warnings": _warnings(keeper, disk, status["backup"])}


def _warnings(keeper: "Keeper", disk: os.statvfs_result, backup: Any) -> list[str]:
    name, recorder, dropped = keeper.workspace.name, keeper.recorder, keeper.quarantine.dropped
    free = min(disk.f_bavail / max(disk.f_blocks, 1), disk.f_favail / disk.f_files if disk.f_files else 1)
    room = f"Raise its size in the fleet file, or run `kbfleet vault prune {name} --before TIME`."
    backup_error = keeper.workspace.backup and backup and backup["error"]
    conditions = [
        (
            free < 1 - _NEARLY_FULL and disk.f_bavail * disk.f_frsize < 2**30,
            f"The vault is {1 - free:.0%} full.",
        ),
        (recorder.full, f"The history is full, so changes are not being recorded. {room}"),
        (recorder.cap * _NEARLY_FULL < recorder.size < recorder.cap, f"The history is nearly full. {room}"),
        (
            keeper.tracked.taken and free < 1 - _NEARLY_FULL,
            "Some spoilt notes were quarantined. Their last good versions come back once the vault has room.",
        ),
        (recorder.failure, f"The history cannot be written: {recorder.failure}"),
        (
            time.time() - dropped["time"] < _WEEK,
            f"The quarantine is full: its {dropped['count']} oldest items were dropped.",
        ),
        (keeper.watcher.blind, "The vault has too many folders or changes to watch, so the guard is slower."),
        (not keeper.watcher.journal_alive, "There is no change journal, so searches are slower."),
        (
            not is_pinned(keeper.vault),
            "With no append-only folders, agents cannot replace each other's top-level notes.",
        ),
        (
            not modes.has_default_acl(keeper.vault.fd),
            "The filesystem has no ACLs (on ZFS, set acltype=posix), so new notes are shared a second late.",
        ),
        (backup_error, f"The last scheduled backup failed: {backup_error}"),
    ]
    failures = [
        f"The keeper's job `{job}` fails: {error}" for job, error in list(keeper.job_failures.items())
    ]
    return [text for holds, text in conditions if holds] + failures
