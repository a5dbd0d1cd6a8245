"""What the cluster remembers of a fleet: placement, addresses, ids, pinned keys, and what was applied."""

from typing import Literal

from pydantic import BaseModel, Field

from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.domain.paths import vault_path
from kbfleet.domain.state_summary import Summary, digest_of_names
from kbwire.release import UNSAID

STATE_VERSION = 3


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


class Leftover(BaseModel):
    """Where a conversion has left a volume that is not the vault: the copy at first, then the original."""

    node: str
    backing: str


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
    leaving: str = ""  # its old node, until that has given up the vault and the VMs
    left: list[str] = []  # the nodes that a drain or a recovery has taken it from, since its last move
    leftover: Leftover | None = None

    def is_settled(self, name: str) -> bool:
        """Check whether its vault and all its VMs have been made, and have this name."""
        mounts = (agent.mount.partition(":")[2] for agent in self.agents.values())
        return bool(self.size) and not self.moving_from and all(path == vault_path(name) for path in mounts)


class NodeRecord(BaseModel):
    nfs_address: str = ""  # on the agents' network
    builder_address: str = ""
    addresses: list[str] = []  # kept so that guests stay fenced off from a node while it is down
    software: str = ""  # the release and a digest
    services: list[str] = []  # the optional ones that are as current as `software`
    roles: str = ""  # a digest of the operator's own, with their variables
    closed: Literal["", "drained", "fenced"] = ""  # no workspace is placed there
    fences: list[str] = []  # its addresses that Ceph refuses
    fenced_at: float = 0  # zero until Ceph is known to refuse them all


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
    """The whole state, or with `unread` only some workspaces and their archives."""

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
    awaited: list[str] = []  # the nodes that may still hold a state of format 1 or 2
    unread: Summary = Field(default=Summary(), exclude=True)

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

    def summary(self) -> Summary:
        """Sum up the workspaces that were read."""
        return Summary.of(
            (digest_of_names(name, record.agents) for name, record in self.workspaces.items()),
            (agent.address for agent in self.agents().values()),
            (name for name, record in self.workspaces.items() if not record.is_settled(name)),
        )
