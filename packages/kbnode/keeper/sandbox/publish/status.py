"""What `kbfleet status` learns about a keeper."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kbnode.keeper.filesystem import modes
from kbnode.keeper.filesystem.prepare import is_pinned
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.guard.quarantine import Quarantine
from kbnode.keeper.sandbox.guard.watcher import Watcher
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.deletions import DeletionWatch
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.workspace import Workspace
from kbvault.store import state_files
from kbvault.store.files import VaultDir
from kbwire.keeper.messages import KeeperStatus

_DAY = 86400
_WEEK = 7 * _DAY
_NEARLY_FULL = 0.9


@dataclass
class StatusReporter:
    workspace: Workspace
    vault: VaultDir
    tracked: TrackedNotes
    recorder: Recorder
    guard: Guard
    quarantine: Quarantine
    usage: UsageLog
    watcher: Watcher
    job_failures: Mapping[str, str]
    started: int = field(default_factory=lambda: int(time.time()))

    def __post_init__(self) -> None:
        before = state_files.load(self.workspace.state / "status.json").get("deletions", {})
        self._deletions = DeletionWatch(before.get("peak", 0), before.get("since", 0))

    def write(self, *, running: bool = True) -> None:
        state_files.save(self.workspace.state / "status.json", {"running": running, **self.read()})

    def read(self) -> KeeperStatus:
        disk = os.fstatvfs(self.vault.fd)
        recorder, quarantine = self.recorder, self.quarantine
        backup = state_files.load(self.workspace.state / "backup.json") or None
        now, items = int(time.time()), quarantine.items()
        missing = self._deletions.missing(len(self.tracked.blobs), now)
        return {
            "updated": now,
            "started": self.started,
            "swept": self.guard.swept,
            "notes": len(self.tracked.blobs),
            "journal": self.watcher.journal_alive,
            "active_agents": sorted({session.agent for session in self.usage.active().values()}),
            "vault": {"size": disk.f_blocks * disk.f_frsize, "free": disk.f_bavail * disk.f_frsize},
            "history": {
                "size": recorder.size,
                "cap": recorder.cap,
                "full": recorder.full,
                "last_commit": recorder.last_commit_time,
            },
            "quarantine": {
                "items": len(items),
                "new": sum(now - item.time < _DAY for item in items),
                "size": quarantine.size,
                "cap": quarantine.cap,
                "dropped": quarantine.dropped["count"],
            },
            "deletions": {"missing": missing, **vars(self._deletions)},
            "backup": backup,
            "warnings": list(self._warnings(disk, backup)),
        }

    def _warnings(self, disk: os.statvfs_result, backup: Any) -> Iterator[str]:
        name, recorder, dropped = self.workspace.name, self.recorder, self.quarantine.dropped
        free = min(disk.f_bavail / max(disk.f_blocks, 1), disk.f_favail / disk.f_files if disk.f_files else 1)
        room = f"Raise its size in the fleet file, or run `kbfleet vault prune {name} --before TIME`."
        if free < 1 - _NEARLY_FULL and disk.f_bavail * disk.f_frsize < 2**30:
            yield f"The vault is {1 - free:.0%} full."
        if recorder.full:
            yield f"The history is full, so changes are not being recorded. {room}"
        elif recorder.size > recorder.cap * _NEARLY_FULL:
            yield f"The history is nearly full. {room}"
        if self.tracked.taken and free < 1 - _NEARLY_FULL:
            yield (
                "Some corrupted notes were quarantined. "
                "Their last good versions come back once the vault has room."
            )
        if recorder.failure:
            yield f"The history cannot be written: {recorder.failure}"
        if time.time() - dropped["time"] < _WEEK:
            yield f"The quarantine is full: its {dropped['count']} oldest items were dropped."
        if self.watcher.blind:
            yield "The vault has too many folders or changes to watch, so the guard is slower."
        if not self.watcher.journal_alive:
            yield "There is no change journal, so searches are slower."
        if not is_pinned(self.vault):
            yield "With no append-only folders, agents cannot replace each other's top-level notes."
        if not modes.has_default_acl(self.vault.fd):
            yield (
                "The filesystem has no ACLs (on ZFS, set acltype=posix), "
                "so new notes are shared a second late."
            )
        if self.workspace.backup_calendar and backup and backup["error"]:
            yield f"The last scheduled backup failed: {backup['error']}"
        last_try = backup["time"] if backup else self.started
        if self.workspace.backup_calendar == "daily" and time.time() - last_try > 2 * _DAY:
            yield f"No daily backup has run for two days. See `systemctl status kb-backup@{name}.timer`."
        for job, error in list(self.job_failures.items()):
            yield f"The keeper's job `{job}` fails: {error}"
