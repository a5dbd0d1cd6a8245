"""The daily backups on a node's storages, through root on that node."""

import json
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import IO, Any

from kbfleet.domain.paths import description_path
from kbfleet.domain.state_layout import StateScope, state_in
from kbfleet.errors import KeeperError, NotFoundError, UsageError
from kbfleet.machines.scripts import script
from kbfleet.machines.ssh import Shell
from kbfleet.machines.state_files import StateFiles
from kbfleet.util.text import printable
from kbwire.keeper.backup_format import StoredBackup
from kbwire.records import checked

_CALL_SECONDS = 3600  # another vault's backup may have the node's turn


class StoredBackups:
    def __init__(self, shell: Shell, workspace: str) -> None:
        self._shell, self._workspace = shell, workspace
        description = json.loads(self._read(description_path(workspace)) or "{}")
        if "volume" not in description:
            raise KeeperError(f"The keeper of {workspace} is not up to date.", "Run `kbfleet apply`.")
        self._fleet, self._volume = description["fleet"], description["volume"]

    def listing(self) -> list[StoredBackup]:
        scope = StateScope(to_plan=False)
        commit, files = StateFiles(self._shell, self._fleet).read(scope.paths, scope.large_folders)
        state = state_in(commit, files, scope, self._fleet)
        volumes = {one.volume for one in state.workspaces.values()} | {one.volume for one in state.archives}
        found = json.loads(self._ask("list", others=sorted(volumes - {self._volume})))
        return [checked(StoredBackup, backup) for backup in found]

    def download(self, backup: StoredBackup, sink: IO[bytes]) -> None:
        self._shell.stream(["cat", "--", backup.path], sink=sink)

    def adopt(self, backup: StoredBackup) -> None:
        self._ask("adopt", backup=asdict(backup))

    def _read(self, path: str) -> str:
        return self._shell.run(script("read", path)).stdout.decode(errors="replace")

    def _ask(self, operation: str, **arguments: Any) -> bytes:
        command = ["/usr/local/bin/kb", "keeper", "backups", self._workspace, operation]
        request = json.dumps({"fleet": self._fleet, "volume": self._volume, **arguments}).encode()
        done = self._shell.run(command, input=request, timeout=_CALL_SECONDS, check=False)
        if done.status:
            raise KeeperError(printable(done.stderr))
        return done.stdout


def choose(workspace: str, backups: list[StoredBackup], name: str) -> StoredBackup:
    """Return the backup of that name, or the latest if there is no doubt whose is meant."""
    see = f"See `kbfleet vault backups {workspace}`"
    if name:
        wanted = PurePosixPath(name.strip().lower()).name.removesuffix(".tar")
        if named := [backup for backup in backups if backup.name.lower() == wanted]:
            return named[0]
        raise NotFoundError(
            f"{workspace} has no backup {printable(name)}.", f"{see}. A file goes with --from."
        )
    latest: dict[str, StoredBackup] = {}
    for backup in backups:
        if backup.origin != "another vault":
            vault = "" if backup.origin == "this vault" else PurePosixPath(backup.path).parent.name
            latest.setdefault(vault, backup)
    if len(latest) > 1:
        choices = ", ".join(f"{backup.name} ({backup.origin})" for backup in latest.values())
        raise UsageError(
            f"Several vaults named {workspace} have backups. The latest of each: {choices}.",
            "Name one after --from-backup.",
        )
    if not latest:
        raise NotFoundError(
            f"No storage that is online on its node has a backup of this vault {workspace}.",
            f"{see}, and name one. On a reinstalled node, first add the storage to Proxmox again.",
        )
    return next(iter(latest.values()))
