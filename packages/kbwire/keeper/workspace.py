"""A workspace's description, which the provisioner writes on its node and its keeper reads."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from kbwire.records import VersionedRecord

WORKSPACES = Path("/etc/kbfleet/workspaces")
_LONGEST_ACCOUNT_NAME = 32
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+) +([A-Za-z0-9+/]+=*)(?: [^\n]*)?")
_NAME = re.compile(r"\w[\w .@'’+-]{0,99}")


def _name(name: str) -> str:
    """Names end up in commit headers and in authorized_keys."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot be a name")
    return name


def _bare_key(line: str) -> str:
    if not (key := _PUBLIC_KEY.fullmatch(line.strip())):
        raise ValueError("a key is one line such as `ssh-ed25519 AAAA...`")
    return f"{key[1]} {key[2]}"


@dataclass(frozen=True)
class Account:
    name: Annotated[str, AfterValidator(_name)]
    uid: int


@dataclass(frozen=True)
class Agent(Account):
    address: str = ""
    clients: tuple[str, ...] = ()


@dataclass(frozen=True)
class Person:
    name: Annotated[str, AfterValidator(_name)]
    key: Annotated[str, AfterValidator(_bare_key)]


@dataclass(frozen=True)
class Entrance:
    """Where a person logs in to one node."""

    host: str
    port: int | None = None
    host_key: str | None = None
    bastion: str | None = None  # [USER@]HOST[:PORT]
    bastion_key: str | None = None


@dataclass(frozen=True)
class BackupSchedule:
    repository: str
    password_file: str
    environment_file: str | None = None
    schedule: str = "daily"
    keep: int = 30


@dataclass(frozen=True)
class StorageSchedule:
    storage: str | None = None  # by default, the best that the node has
    schedule: str = "daily"
    keep: int = 7


@dataclass(frozen=True, kw_only=True)
class WorkspaceDescription(VersionedRecord):
    name: Annotated[str, Field(validation_alias="workspace", pattern=r"^[a-z0-9][a-z0-9-]{0,62}$")]
    fleet: str
    description: str = ""
    vault: Path
    state: Path
    vault_size: int
    history_size: int
    quarantine_size: int
    uid: int
    gid: int
    agents: tuple[Agent, ...]
    former_agents: tuple[Account, ...] = ()
    people: tuple[Person, ...] = ()
    settings: Any  # in the vault's own format
    backup: BackupSchedule | None = None  # to restic
    storage_backup: StorageSchedule | None = None
    volume: str = ""  # names the vault, whatever its workspace is called
    egress: tuple[str, ...] | None = None  # what its agents reach: internet, domains and addresses
    services: tuple[str, ...] = ()
    entrances: tuple[Entrance, ...] = ()  # of the nodes that it may move between

    def __post_init__(self) -> None:
        if self.storage_backup and not self.volume:
            raise ValueError("a backup to a storage needs the volume's name")

    def to_dict(self) -> dict[str, Any]:
        return {"workspace" if key == "name" else key: value for key, value in super().to_dict().items()}


def people_account(workspace: str) -> str:
    """Name the account under which a workspace's people log in."""
    name = f"kb-{workspace}"
    if len(name) > _LONGEST_ACCOUNT_NAME:
        name = f"{name[:23]}-{hashlib.sha256(workspace.encode()).hexdigest()[:8]}"
    return name
