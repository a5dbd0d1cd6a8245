"""The scheduled backup: one checked archive from the keeper, handed to restic."""

import fcntl
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Any

from kbvault.api.keeper import backup_format
from kbvault.api.keeper.codec import decode_reply, encode_request
from kbvault.api.keeper.messages import KeeperRequest, ReportBackup, TakeBackup
from kbvault.api.keeper.workspace import BackupSchedule, Workspace
from kbvault.errors import OperationFailed, Refused, VaultError
from kbvault.keeper import relay


def back_up(workspace: Workspace) -> None:
    if workspace.backup is None:
        raise Refused(f"{workspace.name} has no scheduled backup.", "Add `backup:` to the fleet file.")
    try:
        with tempfile.TemporaryFile(dir=workspace.state.parent) as file:
            _ask(workspace.name, TakeBackup(), file)
            file.seek(0)
            backup_format.verify(file)
            file.seek(0)
            _store(workspace, workspace.backup, file)
    except (VaultError, OSError) as error:
        _ask(workspace.name, ReportBackup(str(error)))
        raise
    _ask(workspace.name, ReportBackup(""))


def _store(workspace: Workspace, backup: BackupSchedule, file: IO[bytes]) -> None:
    environment = {
        **os.environ,
        **_variables(backup.environment_file),
        "RESTIC_REPOSITORY": backup.repository,
        "RESTIC_PASSWORD_FILE": backup.password_file,
    }

    def restic(*arguments: str, stdin: IO[bytes] | int = subprocess.DEVNULL) -> str:
        """Returns what went wrong, if anything did."""
        done = subprocess.run(
            ["restic", "--quiet", *arguments], stdin=stdin, capture_output=True, env=environment, check=False
        )
        said = " ".join(done.stderr.decode(errors="replace").split())[-400:]
        return f"restic {arguments[0]}: {said}" if done.returncode else ""

    tag = f"kbfleet/{workspace.fleet}/{workspace.name}"
    # Pruning locks the repository, so this node's workspaces take turns.
    with (workspace.state.parent / "restic.lock").open("wb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if (unreadable := restic("cat", "config")) and restic("init"):
            raise OperationFailed(unreadable)
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        problem = restic(
            "backup", "--stdin", f"--stdin-filename={workspace.name}.tar", f"--tag={tag}", stdin=file
        ) or restic("forget", f"--tag={tag}", "--group-by=tags", f"--keep-last={backup.keep}", "--prune")
    if problem:
        raise OperationFailed(problem)


def _variables(path: str | None) -> dict[str, str]:
    """NAME=value lines, as a shell or systemd would read them."""
    try:
        words = shlex.split(Path(path).read_text(encoding="utf-8-sig"), comments=True) if path else []
    except ValueError as error:
        raise OperationFailed(f"{path} is not a list of NAME=value lines: {error}.") from None
    return dict(word.split("=", 1) for word in words if "=" in word)


def _ask(workspace: str, request: KeeperRequest[Any], body: IO[bytes] | None = None) -> None:
    with relay.connect(workspace, request.operation) as connection, connection.makefile("rb") as reader:
        if arguments := encode_request(request):
            connection.sendall(arguments)
        decode_reply(request, reader.readline())
        if body:
            shutil.copyfileobj(reader, body)
