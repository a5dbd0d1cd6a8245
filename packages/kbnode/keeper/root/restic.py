"""Hands a backup to a restic repository, which other nodes may be using too."""

import fcntl
import os
import random
import re
import subprocess
import sys
import time
from contextlib import suppress
from typing import IO, Any

from kbnode.keeper.root.environment_file import read_variables
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbwire.keeper import backup_format
from kbwire.keeper.messages import ReportBackup
from kbwire.keeper.workspace import BackupSchedule

# restic takes a lock of another host for stale after 30 minutes, so a backup waits for longer than that.
_BACKUP_WAIT_SECONDS = 40 * 60
_PRUNE_WAIT_SECONDS = 10


class _Locked(OperationFailed):
    """Another process holds the repository's lock."""


def store(
    workspace: Workspace, backup: BackupSchedule, file: IO[bytes], manifest: dict[str, Any]
) -> ReportBackup:
    if not (empty := backup_format.is_empty(manifest)):
        _send(workspace, backup, file)
    is_remote = re.match(r"(?!local:)\w+:", backup.repository) is not None
    return ReportBackup("", f"restic ({backup.repository})", is_remote, empty=empty)


def _send(workspace: Workspace, backup: BackupSchedule, file: IO[bytes]) -> None:
    repository = _Repository(backup)
    tag = f"--tag=kbfleet/{workspace.fleet}/{workspace.name}"
    send = "backup", "--stdin", f"--stdin-filename={workspace.name}.tar", tag
    prune = "forget", tag, "--group-by=tags", f"--keep-last={backup.keep}", "--prune"
    # Pruning locks the repository, so this node's workspaces take turns.
    with (workspace.state.parent / "restic.lock").open("wb") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        repository.create_if_missing()
        repository.run_when_free(*send, seconds=_BACKUP_WAIT_SECONDS, stdin=file)
        try:
            repository.run_when_free(*prune, seconds=_PRUNE_WAIT_SECONDS)
        except _Locked as error:
            print(f"The backup is stored, and the next one will prune. {error}", file=sys.stderr)


class _Repository:
    def __init__(self, backup: BackupSchedule) -> None:
        self._environment = {
            **os.environ,
            **(read_variables(backup.environment_file) if backup.environment_file else {}),
            "RESTIC_REPOSITORY": backup.repository,
            "RESTIC_PASSWORD_FILE": backup.password_file,
        }

    def create_if_missing(self) -> None:
        try:
            self._run("cat", "config", "--no-lock")
        except OperationFailed:
            try:
                self._run("init")
            except OperationFailed:
                self._run("cat", "config", "--no-lock")  # another node made it, or this says what is wrong

    def run_when_free(self, *arguments: str, seconds: float, stdin: IO[bytes] | None = None) -> None:
        """Run a command that locks. Debian 12's restic has no `--retry-lock`."""
        waited = pause = 0.0
        while True:
            try:
                return self._run(*arguments, stdin=stdin)
            except _Locked:
                if waited >= seconds:
                    raise
            time.sleep(pause)
            waited += pause
            with suppress(OperationFailed):  # another node may be removing the same lock
                self._run("unlock")  # only those of dead processes
            pause = min(2 * pause + random.uniform(1, 3), 60)  # two nodes must not retry in step

    def _run(self, *arguments: str, stdin: IO[bytes] | None = None) -> None:
        if stdin:
            stdin.flush()
            os.lseek(stdin.fileno(), 0, os.SEEK_SET)  # restic reads the descriptor, not Python's buffer
        done = subprocess.run(
            ["restic", "--quiet", *arguments],
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            env=self._environment,
            check=False,
        )
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            kind = _Locked if "repository is already locked" in said else OperationFailed
            raise kind(f"restic {arguments[0]}: {said[-400:]}")
