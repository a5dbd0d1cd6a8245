"""The vault as a person reaches it: with their own `ssh` and `git`, and no Proxmox token."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kbfleet.errors import KbfleetError, SshError, UsageError
from kbfleet.text import printable
from kbfleet.vaults.link import KeeperError, as_line, result_of
from kbvault.keeper.config import people_account
from kbvault.keeper.git import Git

_HOST = re.compile(r"[\w:][\w.:-]*")
_SSH_FAILED = 255
_BRANCHES = ("main", "platform")


@dataclass(frozen=True)
class Address:
    workspace: str
    host: str
    port: int | None = None
    identity: str | None = None  # a private key's file; by default, whatever `ssh` would use
    host_key: str | None = None  # by default, `ssh` checks its known hosts

    def __post_init__(self) -> None:
        if not _HOST.fullmatch(self.host):
            raise UsageError(
                f"{self.host!r} is not a host.", "Give a name or an address, with no user or port."
            )


class Remote:
    def __init__(self, address: Address, state: Path) -> None:
        self._address = address
        self._ssh = ["ssh", *_options(address, state)]
        self._fetched: dict[str, str | None] = {}
        self._notes: dict[str, str] = {}
        self.git = Git(state / "git")
        self.git.environment |= {"GIT_SSH_COMMAND": shlex.join(self._ssh), "GIT_SSH_VARIANT": "simple"}
        self.git.create()

    def call(self, operation: str, /, **arguments: Any) -> Any:
        command = [*self._ssh, self._address.host, operation]
        try:
            done = subprocess.run(command, input=as_line(arguments), capture_output=True, check=False)
        except FileNotFoundError:
            raise KbfleetError(
                "ssh is not installed on this computer.", "Install OpenSSH's client."
            ) from None
        said = printable(done.stderr.decode(errors="replace"))
        if done.returncode == _SSH_FAILED:
            raise SshError(
                f"Cannot log in to {self._address.host}: {said}",
                f"Is your key under `people` of {self._address.workspace} in the fleet file, and applied?",
            )
        if done.returncode:
            raise KeeperError(said)
        return result_of(done.stdout)

    def notes(self, *, hurry: bool) -> dict[str, str]:
        """Path to blob id for every note of the vault. `git` then holds those blobs."""
        heads = self.call("heads", hurry=hurry)
        if heads["full"]:
            raise KeeperError(
                "The vault's history is full, so it cannot be synced.", "Tell the fleet's operator."
            )
        wanted = {branch: heads[branch] for branch in _BRANCHES if heads[branch]}
        if wanted != self._fetched:
            stale = [branch for branch, head in wanted.items() if self.git.resolve(branch) != head]
            if stale:
                host = f"[{self._address.host}]" if ":" in self._address.host else self._address.host
                references = [f"+refs/heads/{branch}:refs/heads/{branch}" for branch in stale]
                self.git.run("fetch", "--quiet", "--depth=1", "--no-tags", f"{host}:vault", *references)
                self.git.run("-c", "gc.auto=2000", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")
            self._fetched = {branch: self.git.resolve(branch) for branch in wanted}
            self._notes = {path: blob for branch in wanted for path, blob in self.git.tree(branch).items()}
        return self._notes


def _options(address: Address, state: Path) -> list[str]:
    options = ["-T", "-l", people_account(address.workspace), "-o", "ConnectTimeout=60"]
    options += ["-o", "ServerAliveInterval=30", "-o", "PreferredAuthentications=publickey"]
    if address.port:
        options += ["-p", str(address.port)]
    if address.identity:
        options += ["-i", address.identity, "-o", "IdentitiesOnly=yes"]
    if address.host_key:
        known_hosts = state.resolve() / "known_hosts"
        known_hosts.write_text(f"kbfleet-host {address.host_key}\n", encoding="utf-8")
        quoted = str(known_hosts).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        options += ["-o", f'UserKnownHostsFile="{quoted}"', "-o", "HostKeyAlias=kbfleet-host"]
        options += ["-o", "StrictHostKeyChecking=yes", "-o", "CheckHostIP=no"]
    return options
