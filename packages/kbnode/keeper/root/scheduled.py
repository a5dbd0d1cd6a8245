"""The scheduled backup: one checked archive of the vault and its queue, handed to a storage or to restic."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from kbnode import calls
from kbnode.keeper import relay
from kbnode.keeper.root import backup_sets, restic, rotation
from kbnode.keeper.workspace import Workspace
from kbnode.tasks.places import TaskPlaces
from kbnode.tasks.relay import connect
from kbvault.errors import OperationFailed, VaultError
from kbwire.errors import Refused, WireError
from kbwire.keeper import backup_format
from kbwire.keeper.messages import KeeperRequest, ReportBackup, TakeBackup
from kbwire.tasks.messages import ExportQueue

_LEFT_FREE = 256 * 2**20
_FAILURES = (VaultError, WireError, OSError)


def back_up(workspace: Workspace) -> None:
    places = TaskPlaces(workspace.fleet)
    has_queue = places.has_queue(workspace.name) and (places.queues / workspace.volume).exists()
    try:
        report = _store(workspace, places if has_queue else None)
    except _FAILURES as error:
        problem = f"{error} {getattr(error, 'hint', '')}".strip()
        if has_queue:  # which may be what failed, or what did not fit
            with suppress(*_FAILURES):
                _ask(workspace.name, _store(workspace, None))
                problem = f"It holds the notes, but not the tasks' queue. {problem}"
        _ask(workspace.name, ReportBackup(problem))
        raise
    _ask(workspace.name, report)


def _store(workspace: Workspace, queue: TaskPlaces | None) -> ReportBackup:
    if workspace.backup:
        with _archive(workspace, queue) as (file, manifest):
            return restic.store(workspace, workspace.backup, file, manifest)
    if workspace.storage_backup:
        with backup_sets.turn(), _archive(workspace, queue) as (file, manifest):
            return rotation.store(workspace, workspace.storage_backup, file, manifest)
    raise Refused(f"{workspace.name} has no scheduled backup.", "Take `backup: none` out of the fleet file.")


@contextmanager
def _archive(workspace: Workspace, queue: TaskPlaces | None) -> Iterator[tuple[IO[bytes], dict[str, Any]]]:
    _require_scratch_room(workspace, [queue.queues / workspace.volume] if queue else [])
    with tempfile.TemporaryFile(dir=workspace.state.parent) as file:
        _ask(workspace.name, TakeBackup(), file)
        file.seek(0)
        manifest = backup_format.verify(file)
        if queue:
            with tempfile.TemporaryFile(dir=workspace.state.parent) as tasks:
                if calls.call(connect(queue, ExportQueue.operation), ExportQueue(workspace.name), tasks):
                    manifest = backup_format.add_queue(file, manifest, tasks)
        yield file, manifest


def _require_scratch_room(workspace: Workspace, queues: list[Path]) -> None:
    """The keeper's copy and this one lie on the system disk, often the storage too. On RBD only this one."""
    folders = workspace.vault, workspace.state / "history.git", *queues
    # Files come and go meanwhile, so its status says nothing.
    command = ["du", "--summarize", "--total", "--bytes", *map(str, folders)]
    size = int(subprocess.run(command, capture_output=True, check=False).stdout.split()[-2])
    needed = (1 if workspace.state.is_mount() else 2) * size + _LEFT_FREE
    for folder in (workspace.state, workspace.state.parent):
        if (free := shutil.disk_usage(folder).free) < needed:
            raise OperationFailed(
                f"Making it takes {needed >> 20:,} MiB in {folder}, which has {free >> 20:,}.",
                "Make room there.",
            )


def _ask(workspace: str, request: KeeperRequest[Any], body: IO[bytes] | None = None) -> None:
    calls.call(relay.connect(workspace, request.operation), request, body)
