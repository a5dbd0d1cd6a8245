"""The scheduled backup: one checked archive from the keeper, handed to restic."""

import fcntl
import json
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import IO, Any

from kbvault.api.keeper import backup_format
from kbvault.api.keeper.workspace import Backup, Workspace
from kbvault.errors import VaultError
from kbvault.keeper import relay
from kbvault.keeper.errors import OperationFailed, Refused


def back_up(workspace: Workspace) -> None:
    if workspace.backup is None:
        raise Refused(f"{workspace.name} has no scheduled backup.", "Add `backup:` to the fleet file.")
    try:
        with tempfile.TemporaryFile(dir=workspace.state.parent) as file:
            _ask(workspace.name, "backup", {}, file)
            file.seek(0)
            backup_format.verify(file)
            file.seek(0)
            _store(workspace, workspace.backup, file)
    except (VaultError, OSError) as error:
        _ask(workspace.name, "backup-done", {"error": str(error)})
        raise
    _ask(workspace.name, "backup-done", {"error": ""})


def _store(workspace: Workspace, backup: Backup, file: IO[bytes]) -> None:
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
    # Pruning locks the repository, so this host's workspaces take turns.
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


def _ask(workspace: str, operation: str, arguments: dict[str, Any], body: IO[bytes] | None = None) -> None:
    with relay.connect(workspace, operation) as connection, connection.makefile("rb") as reader:
        if arguments:
            connection.sendall(json.dumps(arguments).encode() + b"\n")
        reply = json.loads(reader.readline() or b'{"error": "The keeper stopped."}')
        if "error" in reply:
            raise OperationFailed(reply["error"], reply.get("hint", ""))
        if body:
            shutil.copyfileobj(reader, body)
