"""A workspace's exports file, and the description that its keeper reads."""

import re
import uuid
from collections.abc import Collection
from pathlib import Path

from kbfleet.config.backup import Backup
from kbfleet.config.schema import FleetConfig, WorkspaceConfig
from kbfleet.config.values import GIB
from kbfleet.domain.entrances import entrance_of
from kbfleet.domain.paths import history_path, vault_path
from kbfleet.domain.state import WorkspaceRecord
from kbfleet.resources import render
from kbwire.keeper.workspace import (
    Account,
    Agent,
    BackupSchedule,
    Person,
    StorageSchedule,
    WorkspaceDescription,
)


def exports_text(fleet: str, workspace: str, record: WorkspaceRecord, admitted: Collection[str]) -> str:
    """Render a workspace's exports file.

    Empty with nobody to admit: a line that names no client would admit the world.
    """
    agents = [agent for name, agent in sorted(record.agents.items()) if name in admitted]
    fsid = uuid.uuid5(uuid.NAMESPACE_URL, f"kbfleet:{fleet}/{record.volume}")
    values = {"fleet": fleet, "path": vault_path(workspace), "gid": record.gid, "fsid": fsid}
    return render("host/exports.j2", agents=agents, **values) if agents else ""


def clients_in(text: str) -> dict[str, frozenset[str]]:
    """Return the options of each client in an exports file."""
    return {client: frozenset(options.split(",")) for client, options in re.findall(r"(\S+)\((.*?)\)", text)}


def without_client(text: str, address: str) -> str:
    kept = "".join(line for line in text.splitlines(keepends=True) if address not in clients_in(line))
    return kept if clients_in(kept) else ""


def keeper_caps(declared: WorkspaceConfig) -> tuple[int, int]:
    """Return the caps of the history and of the quarantine."""
    size = declared.vault_size
    return declared.history_size or 2 * size, declared.quarantine_size or size // 4


def state_size(declared: WorkspaceConfig, made: int) -> int:
    """Return the size of the second filesystem of a vault on RBD, in whole GiB. It is thin, so it is ample.

    Beside what is capped it holds unrecorded notes, the copies that a backup or a restore makes of the
    notes, the history and the queue, and the counts.
    """
    history, quarantine = keeper_caps(declared)
    size = 3 * (history + max(declared.vault_size, made) + declared.task_storage) + quarantine
    return (size // GIB + 2) * GIB


def keeper_description(
    config: FleetConfig, workspace: str, record: WorkspaceRecord, leaving: Collection[str]
) -> WorkspaceDescription:
    declared = config.workspaces[workspace]
    history_size, quarantine_size = keeper_caps(declared)
    former = record.former_agents | {record.agents[name].uid: name for name in leaving}
    clients = {name: config.agent(workspace, name).clients for name in declared.agents}
    is_followed = declared.people and len(config.nodes) > 1
    return WorkspaceDescription(
        name=workspace,
        fleet=config.name,
        description=declared.description,
        vault=Path(vault_path(workspace)),
        state=Path(history_path(workspace)),
        vault_size=max(declared.vault_size, record.size),
        history_size=history_size,
        quarantine_size=quarantine_size,
        uid=record.gid,
        gid=record.gid,
        agents=tuple(
            Agent(name, agent.uid, agent.address, clients.get(name, ()))
            for name, agent in sorted(record.agents.items())
            if name not in leaving
        ),
        former_agents=tuple(Account(name, uid) for uid, name in sorted(former.items())),
        people=tuple(Person(name, key) for name, key in sorted(declared.people.items())),
        settings=declared.vault_settings().to_dict(),
        egress=declared.destinations,
        services=declared.services,
        backup=_restic_schedule(config.backup),
        storage_backup=_storage_schedule(config.backup),
        volume=record.volume,
        entrances=tuple(entrance_of(config, node) for node in sorted(config.nodes) if is_followed),
    )


def _restic_schedule(backup: Backup) -> BackupSchedule | None:
    if backup == "none" or not backup.repository:
        return None
    return BackupSchedule(**backup.model_dump(exclude={"storage"}))


def _storage_schedule(backup: Backup) -> StorageSchedule | None:
    if backup == "none" or backup.repository:
        return None
    return StorageSchedule(backup.storage, backup.schedule, backup.keep)
