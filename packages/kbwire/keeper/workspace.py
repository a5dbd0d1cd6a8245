"""A workspace's description, which the provisioner writes on its node and its keeper reads."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from kbwire.records import versioned

VERSION = 1
WORKSPACES = Path("/etc/kbfleet/workspaces")
_LONGEST_ACCOUNT_NAME = 32
_WORKSPACE_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
# Names end up in commit headers and in authorized_keys.
_NAME = re.compile(r"\w[\w .@'’+-]{0,99}")
_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+) +([A-Za-z0-9+/]+=*)(?: [^\n]*)?")


class Agent(NamedTuple):
    name: str
    uid: int
    address: str = ""
    clients: tuple[str, ...] = ()


class Person(NamedTuple):
    name: str
    key: str


class BackupSchedule(NamedTuple):
    repository: str
    password_file: str
    environment_file: str | None = None
    schedule: str = "daily"
    keep: int = 30


class StorageSchedule(NamedTuple):
    storage: str | None = None  # by default, the best that the node has
    schedule: str = "daily"
    keep: int = 7


@dataclass(frozen=True)
class WorkspaceDescription:
    name: str
    fleet: str
    description: str
    vault: Path
    state: Path
    vault_size: int
    history_size: int
    quarantine_size: int
    uid: int
    gid: int
    agents: tuple[Agent, ...]
    former_agents: tuple[Agent, ...]
    people: tuple[Person, ...]
    vault_settings: dict[str, Any]  # the vault's own format, which the keeper publishes
    backup: BackupSchedule | None = None  # to restic
    storage_backup: StorageSchedule | None = None
    volume: str = ""  # names the vault, whatever its workspace is called
    egress: tuple[str, ...] | None = None  # what its agents reach: internet, domains and addresses
    services: tuple[str, ...] = ()

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        data = versioned(data, VERSION)
        backup = {key: value for key, value in (data.get("backup") or {}).items() if value is not None}
        on_storage = data.get("storage_backup")
        return cls(
            name=checked_workspace(data["workspace"]),
            fleet=data["fleet"],
            description=data.get("description") or "",
            vault=Path(data["vault"]),
            state=Path(data["state"]),
            vault_size=int(data["vault_size"]),
            history_size=int(data["history_size"]),
            quarantine_size=int(data["quarantine_size"]),
            uid=int(data["uid"]),
            gid=int(data["gid"]),
            agents=tuple(map(_agent, data["agents"])),
            former_agents=tuple(map(_agent, data.get("former_agents", ()))),
            people=tuple(map(_person, data.get("people", ()))),
            vault_settings=data.get("settings", {}),
            backup=BackupSchedule(**backup) if backup else None,
            storage_backup=StorageSchedule(**on_storage) if on_storage else None,
            volume=data["volume"] if on_storage else data.get("volume", ""),
            egress=None if data.get("egress") is None else tuple(data["egress"]),
            services=tuple(data.get("services", ())),
        )

    def to_json(self) -> str:
        description = {
            "version": VERSION,
            "fleet": self.fleet,
            "workspace": self.name,
            "description": self.description,
            "vault": str(self.vault),
            "state": str(self.state),
            "vault_size": self.vault_size,
            "history_size": self.history_size,
            "quarantine_size": self.quarantine_size,
            "uid": self.uid,
            "gid": self.gid,
            "agents": [agent._asdict() for agent in self.agents],
            "former_agents": [{"name": agent.name, "uid": agent.uid} for agent in self.former_agents],
            "people": [person._asdict() for person in self.people],
            "settings": self.vault_settings,
            "backup": self.backup and self.backup._asdict(),
            "storage_backup": self.storage_backup and self.storage_backup._asdict(),
            "volume": self.volume,
            "egress": self.egress,
            "services": self.services,
        }
        return json.dumps(description, indent=1) + "\n"


def people_account(workspace: str) -> str:
    """Name the account under which a workspace's people log in."""
    name = f"kb-{workspace}"
    if len(name) > _LONGEST_ACCOUNT_NAME:
        name = f"{name[:23]}-{hashlib.sha256(workspace.encode()).hexdigest()[:8]}"
    return name


def checked_workspace(name: str) -> str:
    if not _WORKSPACE_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a workspace's name")
    return name


def _name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot be a name")
    return name


def _agent(data: Any) -> Agent:
    return Agent(
        _name(data["name"]), int(data["uid"]), data.get("address", ""), tuple(data.get("clients", ()))
    )


def _person(data: Any) -> Person:
    key = _PUBLIC_KEY.fullmatch(data["key"].strip())
    if key is None:
        raise ValueError(f"the key of {data['name']!r} is not one line such as `ssh-ed25519 AAAA...`")
    return Person(_name(data["name"]), f"{key[1]} {key[2]}")
