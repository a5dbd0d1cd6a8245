"""The scheduled backup: one checked archive from the keeper, handed to a storage or to restic."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from kbnode.keeper import relay
from kbnode.keeper.root import backup_sets, restic, rotation
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed, VaultError
from kbwire.errors import Refused, WireError
from kbwire.keeper import backup_format
from kbwire.keeper.codec import decode_reply, encode_request
from kbwire.keeper.messages import KeeperRequest, ReportBackup, TakeBackup

_LEFT_FREE = 256 * 2**20


def back_up(workspace: Workspace) -> None:
    try:
        report = _store(workspace)
    except (VaultError, WireError, OSError) as error:
        _ask(workspace.name, ReportBackup(f"{error} {getattr(error, 'hint', '')}".strip()))
        raise
    _ask(workspace.name, report)


def _store(workspace: Workspace) -> ReportBackup:
    if workspace.backup:
        with _archive(workspace) as (file, manifest):
            return restic.store(workspace, workspace.backup, file, manifest)
    if workspace.storage_backup:
        with backup_sets.turn(), _archive(workspace) as (file, manifest):
            return rotation.store(workspace, workspace.storage_backup, file, manifest)
    raise Refused(f"{workspace.name} has no scheduled backup.", "Take `backup: none` out of the fleet file.")


@contextmanager
def _archive(workspace: Workspace) -> Iterator[tuple[IO[bytes], dict[str, Any]]]:
    _require_scratch_room(workspace)
    with tempfile.TemporaryFile(dir=workspace.state.parent) as file:
        _ask(workspace.name, TakeBackup(), file)
        file.seek(0)
        yield file, backup_format.verify(file)


def _require_scratch_room(workspace: Workspace) -> None:
    """The keeper's copy and this one lie on the system disk, which is often the storage too."""
    folders = workspace.vault, workspace.state / "history.git"
    # Files come and go meanwhile, so its status says nothing.
    command = ["du", "--summarize", "--total", "--bytes", *map(str, folders)]
    size = int(subprocess.run(command, capture_output=True, check=False).stdout.split()[-2])
    needed, free = 2 * size + _LEFT_FREE, shutil.disk_usage(workspace.state).free
    if free < needed:
        raise OperationFailed(
            f"Making it takes {needed >> 20:,} MiB in {workspace.state.parent}, which has {free >> 20:,}.",
            "Make room there.",
        )


def _ask(workspace: str, request: KeeperRequest[Any], body: IO[bytes] | None = None) -> None:
    with relay.connect(workspace, request.operation) as connection, connection.makefile("rb") as reader:
        connection.sendall(encode_request(request))
        decode_reply(request, reader.readline())
        if body:
            shutil.copyfileobj(reader, body)
