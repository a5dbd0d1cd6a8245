"""What the nodes remember of a fleet: placement, addresses, ids, pinned keys, and what was applied."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.domain.paths import state_path, vault_path
from kbfleet.errors import KbfleetError
from kbwire import __version__
from kbwire.release import UNSAID, is_later

# Version 2 is version 1 with `release`. The releases that would ignore that key refuse the number instead.
STATE_VERSION = 2


class AgentRecord(BaseModel):
    uid: int  # the owner of the files it writes; never reused, so that history stays true
    address: str
    vmid: int | None = None
    host_key: str = ""
    # Digests of what the VM has been given. Empty means not yet.
    booted: str = ""
    keys: str = ""
    software: str = ""
    roles: str = ""
    mount: str = ""
    settings: str = ""
    was_spare: bool = False  # its VM booted as a spare, and has yet to be connected


class SpareRecord(BaseModel):
    node: str
    vm: AgentRecord
    ready: bool = False  # booted, pinned, and seen to be isolated


class WorkspaceRecord(BaseModel):
    node: str
    gid: int  # also the keeper's uid
    backing: str
    volume: str
    size: int = 0  # zero until the volume exists
    keeper: str = ""  # digest of the description that the keeper was last set up with
    moving_from: str = ""  # its old name, until a rename has been carried out on the node
    agents: dict[str, AgentRecord] = {}
    former_agents: dict[int, str] = {}
    has_queue: bool = False  # an agent has had a program, so there may be results to keep


class NodeRecord(BaseModel):
    nfs_address: str = ""  # on the agents' network
    builder_address: str = ""
    addresses: list[str] = []  # kept so that guests stay fenced off from a node while it is down
    software: str = ""  # the release and a digest
    services: list[str] = []  # the optional ones that are as current as `software`
    roles: str = ""  # a digest of the operator's own, with their variables


class Archive(BaseModel):
    workspace: str
    node: str
    backing: str
    volume: str
    archived: str


class MoveRecord(BaseModel):
    """A workspace's move, from its backup until its restore."""

    node: str
    volume: str  # the old vault
    backup: str  # a path on the computer that began the move
    sha256: str | None = None  # of the backup, once it is whole


class State(BaseModel):
    version: int = STATE_VERSION
    release: str = UNSAID  # of the kbfleet that last wrote it
    serial: int = 0
    revision: int = 0
    fleet_file: str = ""
    earlier_files: list[str] = []  # digests: a copy that matches one holds no edit of its own
    subnet: str = ""
    next_id: int = 70_000
    last_address: str = ""
    node_addresses: list[str] = []  # of the whole cluster, outside the agents' network
    nodes: dict[str, NodeRecord] = {}
    workspaces: dict[str, WorkspaceRecord] = {}
    archives: list[Archive] = []
    moves: dict[str, MoveRecord] = {}  # by workspace
    spares: dict[str, SpareRecord] = {}  # by an id that is never used again

    def agent(self, key: str) -> AgentRecord:
        """Return the record of an agent, or of a spare."""
        key = AgentKey(key)
        return self.spares[key.name].vm if key.is_spare else self.workspaces[key.workspace].agents[key.name]

    def node_of(self, key: str) -> str:
        """Return the node of a workspace, an agent or a spare."""
        key = AgentKey(key)
        return self.spares[key.name].node if key.is_spare else self.workspaces[key.workspace].node

    def mount_source(self, key: str) -> str:
        return f"{self.nodes[self.node_of(key)].nfs_address}:{vault_path(AgentKey(key).workspace)}"

    def agents(self) -> dict[AgentKey, AgentRecord]:
        return {
            AgentKey.of(workspace, name): agent
            for workspace, record in self.workspaces.items()
            for name, agent in record.agents.items()
        }

    def spare_keys(self) -> list[AgentKey]:
        return [AgentKey.of(SPARES, name) for name in sorted(self.spares)]

    def agents_and_spares(self) -> dict[AgentKey, AgentRecord]:
        return self.agents() | {key: self.agent(key) for key in self.spare_keys()}


def parse_state(text: str, fleet: str, node: str) -> State:
    if not text:
        return State()
    try:
        data = json.loads(text)
        if isinstance(data, dict):
            _refuse_later_release(data, fleet, node)
        return State.model_validate(data)
    except (ValueError, ValidationError) as error:
        raise KbfleetError(
            f"{state_path(fleet)} on {node} is damaged.",
            "Put back state.json.previous from the same folder, or another node's copy.",
        ) from error


def _refuse_later_release(data: dict[str, Any], fleet: str, node: str) -> None:
    """This kbfleet would put its own older software on the machines, and drop keys that it does not know."""
    if is_later(release := str(data.get("release", UNSAID)), __version__):
        raise KbfleetError(
            f"The fleet was last changed by kbfleet {release}, and this is kbfleet {__version__}.",
            f"Upgrade kbfleet on this computer to {release} or later.",
        )
    if data.get("version") not in (1, STATE_VERSION):
        raise KbfleetError(
            f"{state_path(fleet)} on {node} has format {data.get('version')}, and this kbfleet "
            f"reads formats up to {STATE_VERSION}.",
            "Upgrade kbfleet.",
        )


def merge_states(copies: Mapping[str, State]) -> State:
    """Merge the nodes' copies.

    Each node is authoritative for its own workspaces and spares; for the rest, the newest copy wins.
    Nothing on a node changes while it is unreachable, so its own copy is never behind in that.
    """
    merged = max(copies.values(), key=lambda state: state.serial, default=State()).model_copy(deep=True)
    merged.workspaces = {
        name: record for name, record in merged.workspaces.items() if record.node not in copies
    }
    merged.spares = {name: spare for name, spare in merged.spares.items() if spare.node not in copies}
    for node, own in copies.items():
        merged.spares |= {name: spare for name, spare in own.spares.items() if spare.node == node}
        merged.next_id = max(merged.next_id, own.next_id)
        merged.workspaces |= {name: record for name, record in own.workspaces.items() if record.node == node}
    in_use = {record.volume for record in merged.workspaces.values()}
    merged.archives = [archive for archive in merged.archives if archive.volume not in in_use]
    return merged
