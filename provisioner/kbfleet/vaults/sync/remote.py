"""The vault as a person reaches it: with their own `ssh` and `git`, and no Proxmox token."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from kbfleet.errors import KbfleetError, KeeperError, SshError, UsageError
from kbfleet.util.text import printable
from kbfleet.vaults.keeper_client import result_of, translated_errors
from kbvault.errors import OperationFailed
from kbvault.store.git import Git
from kbwire.codec import encode_request
from kbwire.keeper.messages import (
    FindAbsentFolders,
    FindForgotten,
    FindPastVersions,
    GetHeads,
    KeeperRequest,
    Rename,
)
from kbwire.keeper.workspace import Entrance, people_account
from kbwire.requests import Reply

_HOST = re.compile(r"[\w:][\w.:-]*")
_JUMP = re.compile(r"(\w[\w.-]*@)?(\w[\w.-]*|\[[\w:]+\])(:\d{1,5})?", re.ASCII)
_SSH_FAILED = 255


@dataclass(frozen=True)
class Address:
    workspace: str
    host: str
    port: int | None = None
    identity: str | None = None  # a private key's file; by default, whatever `ssh` would use
    host_key: str | None = None  # by default, `ssh` checks its known hosts
    bastion: str | None = None  # [USER@]HOST[:PORT]
    bastion_key: str | None = None
    entrances: tuple[Entrance, ...] = ()  # of the nodes that the vault may have moved to

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Address":
        entrances = tuple(Entrance(**one) for one in saved.get("entrances", ()))
        return replace(cls(**saved), entrances=entrances)

    def at(self, entrance: Entrance) -> "Address":
        """Return the address of this vault on another node. A bastion of the person's own is kept."""
        moved = replace(self, **asdict(entrance))
        is_own = self.bastion and all(self.bastion != one.bastion for one in self.entrances)
        return replace(moved, bastion=self.bastion, bastion_key=self.bastion_key) if is_own else moved

    def __post_init__(self) -> None:
        if not _HOST.fullmatch(self.host):
            raise UsageError(
                f"{self.host!r} is not a host.", "Give a name or an address, with no user or port."
            )
        if self.bastion and not _JUMP.fullmatch(self.bastion):
            raise UsageError(
                f"{self.bastion!r} is not a bastion.", "Write HOST, USER@HOST or USER@HOST:PORT."
            )


class Remote:
    def __init__(self, address: Address, state: Path) -> None:
        self._state = state
        self._fetched: dict[str, str | None] = {}
        self._notes: dict[str, str] = {}
        self.git = Git(state / "git")
        self._use(address)
        with translated_errors():
            try:
                self.git.create()
            except OperationFailed:
                if not self.mend_cache():
                    raise

    def mend_cache(self) -> bool:
        """Empty the cache if it is damaged, as by a power cut, so that it is fetched afresh. True if it was.

        A sound one is kept, since merges need the earlier versions in it.
        """
        self.git.run("--version")  # a Git that does not run says nothing of the cache
        folder = self.git.folder
        # One sync runs at a time, so a lock file is what a crash left.
        locks = [*folder.glob("*.lock"), *folder.glob("refs/heads/*.lock")]
        for lock in locks:
            lock.unlink()
        try:
            self.git.run("fsck", "--no-dangling")
        except OperationFailed:
            shutil.rmtree(folder, ignore_errors=True)
            self._fetched = {}
            self.git.create()
            return True
        return bool(locks)

    def call(self, request: KeeperRequest[Reply]) -> Reply:
        """Ask the keeper. If its node lets nobody in, follow the vault to whichever other does."""
        last = self.address
        try:
            return self._call(request)
        except SshError:
            for entrance in (one for one in last.entrances if (one.host, one.port) != (last.host, last.port)):
                with suppress(SshError):
                    self._use(last.at(entrance))
                    return self._call(request)
            self._use(last)
            raise

    def _use(self, address: Address) -> None:
        self.address, self._ssh = address, ["ssh", *_options(address, self._state)]
        self.git.environment |= {"GIT_SSH_COMMAND": shlex.join(self._ssh), "GIT_SSH_VARIANT": "simple"}

    def _call(self, request: KeeperRequest[Reply]) -> Reply:
        command = [*self._ssh, self.address.host, request.operation]
        try:
            done = subprocess.run(command, input=encode_request(request), capture_output=True, check=False)
        except FileNotFoundError:
            raise KbfleetError(
                "ssh is not installed on this computer.", "Install OpenSSH's client."
            ) from None
        said = printable(done.stderr.decode(errors="replace"))
        if done.returncode == _SSH_FAILED:
            raise SshError(f"Cannot log in to {self.address.host}: {said}", self._login_hint(done.stderr))
        if done.returncode:
            raise KeeperError(said)
        return result_of(request, done.stdout)

    def notes(self, *, hurry: bool) -> dict[str, str]:
        """Fetch the vault, and map the path of every note to its blob id. `git` then holds those blobs."""
        heads = self.call(GetHeads(hurry))
        self.address = replace(self.address, entrances=tuple(heads.entrances) or self.address.entrances)
        if heads.full:
            raise KeeperError(
                "The vault's history is full, so it cannot be synced.", "Tell the fleet's operator."
            )
        wanted = {
            branch: head for branch, head in (("main", heads.main), ("platform", heads.platform)) if head
        }
        if wanted != self._fetched:
            stale = [branch for branch, head in wanted.items() if self.git.resolve(branch) != head]
            if stale:
                host = f"[{self.address.host}]" if ":" in self.address.host else self.address.host
                references = [f"+refs/heads/{branch}:refs/heads/{branch}" for branch in stale]
                self.git.run("fetch", "--quiet", "--depth=1", "--no-tags", f"{host}:vault", *references)
                self.git.run("-c", "gc.auto=2000", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")
            self._fetched = {branch: self.git.resolve(branch) for branch in wanted}
            self._notes = {path: blob for branch in wanted for path, blob in self.git.tree(branch).items()}
        return self._notes

    def standard_folders(self) -> list[str]:
        """Ask for `skills`, `fixes` and their like, as this vault names them."""
        return list(self.call(GetHeads()).standard_folders)

    def absent_folders(self, folders: list[str]) -> list[str]:
        """Ask which of these folders the vault lacks. Git cannot tell them from empty ones."""
        absent = self.call(FindAbsentFolders(folders)) if folders else []
        return sorted(set(folders).intersection(absent))

    def forgotten(self, blobs: Iterable[str]) -> set[str]:
        """Ask which versions a purge, a prune or a loaded backup has taken out of the history."""
        asked = sorted(set(blobs))
        return set(self.call(FindForgotten(asked)) if asked else ())

    def past_versions(self, notes: dict[str, str]) -> set[str]:
        """Ask which of these paths have held their blob at some time in the vault's history."""
        return set(self.call(FindPastVersions(notes)) if notes else ())

    def rename(self, renames: dict[str, str]) -> dict[str, str]:
        """Rename notes or folders, each whole or not at all. Returns each refused new path, with why."""
        return self.call(Rename(renames)).refused if renames else {}

    def _login_hint(self, said: bytes) -> str:
        address = self.address
        if b"Permission denied" in said:
            return f"Is your key under `people` of {address.workspace} in the fleet file, and applied?"
        if b"Host key verification failed" not in said:
            return "Check --host and --port, and that this computer can reach the host."
        if address.host_key:
            return (
                "The host's key is not the one from the fleet file, of which .kbsync/state.json keeps a copy "
                "as `host_key`. Ask the fleet's operator for the right one."
            )
        port = f"-p {address.port} " if address.port else ""
        return (
            f"The host's key is unknown or has changed. Run `ssh {port}{address.host}` in a terminal, "
            "and accept the key once the fleet's operator has confirmed its fingerprint."
        )


def _options(address: Address, state: Path) -> list[str]:
    options = [
        "-T",
        "-l",
        people_account(address.workspace),
        *(["-p", str(address.port)] if address.port else []),
    ]
    options += _login(address.identity, address.host_key, state / "known_hosts")
    if address.bastion:
        # Not ProxyJump, which would pass on neither the identity nor the pinned key.
        login = _login(address.identity, address.bastion_key, state / "known_bastion")
        jump = shlex.join(["ssh", *login, f"ssh://{address.bastion}"]).replace("%", "%%")
        options += ["-o", f"ProxyCommand={jump} -W '[%h]:%p'"]
    return options


def _login(identity: str | None, host_key: str | None, known_hosts: Path) -> list[str]:
    options = ["-o", "ConnectTimeout=60", "-o", "ServerAliveInterval=30"]
    options += ["-o", "PreferredAuthentications=publickey"]
    # As scp does: what a person has set up for a terminal session on that host must not happen here.
    options += ["-o", "RemoteCommand=none", "-o", "PermitLocalCommand=no", "-o", "ClearAllForwardings=yes"]
    options += ["-o", "ForwardAgent=no", "-o", "ForwardX11=no"]
    if identity:
        options += ["-i", identity, "-o", "IdentitiesOnly=yes"]
    if host_key:
        known_hosts.write_text(f"kbfleet-host {host_key}\n", encoding="utf-8")
        quoted = str(known_hosts.resolve()).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
        options += ["-o", f'UserKnownHostsFile="{quoted}"', "-o", "HostKeyAlias=kbfleet-host"]
        options += ["-o", "StrictHostKeyChecking=yes", "-o", "CheckHostIP=no"]
    return options
