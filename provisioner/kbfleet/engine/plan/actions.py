"""What a step does, as data."""

from dataclasses import dataclass

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.node_services import NodeService
from kbfleet.domain.observed import Vm
from kbfleet.domain.state import Archive


@dataclass(frozen=True)
class EnableFirewall:
    pass


@dataclass(frozen=True)
class AllowNfs:
    node: str


@dataclass(frozen=True)
class SetUpFilter:
    node: str


@dataclass(frozen=True)
class AllowServices:
    node: str
    services: tuple[NodeService, ...]


@dataclass(frozen=True)
class SetUpRouting:
    """Pin the MAC address of the agents' bridge, and turn on forwarding on `uplink` unless that is empty."""

    node: str
    uplink: str


@dataclass(frozen=True)
class MakeNetwork:
    pass


@dataclass(frozen=True)
class RemoveNetwork:
    pass


@dataclass(frozen=True)
class AllowImages:
    pass


@dataclass(frozen=True)
class SetUpNode:
    node: str
    disable_nfsv3: bool


@dataclass(frozen=True)
class BuildTemplate:
    node: str


@dataclass(frozen=True)
class RemoveVm:
    vm: Vm
    taken_to: str = ""  # the node that first takes it from a dead one


@dataclass(frozen=True)
class RenameVault:
    workspace: str


@dataclass(frozen=True)
class MountVault:
    workspace: str
    size: int
    state_size: int  # on RBD


@dataclass(frozen=True)
class SetUpKeeper:
    workspace: str
    description: str


@dataclass(frozen=True)
class SetUpServices:
    workspace: str
    files: dict[str, str]


@dataclass(frozen=True)
class WriteExport:
    workspace: str


@dataclass(frozen=True)
class WithdrawExport:
    """Take a vault from VMs that can forge their address. This is done even if the plan is refused."""

    node: str
    workspace: str


@dataclass(frozen=True)
class RetireVault:
    workspace: str
    delete: bool


@dataclass(frozen=True)
class GiveUpVault:
    """Record a vault on a dead node's own disks as an archive."""

    workspace: str


@dataclass(frozen=True)
class PutAwayArchive:
    archive: Archive


@dataclass(frozen=True)
class DeleteArchive:
    archive: Archive


@dataclass(frozen=True)
class ProvideVm:
    """Make or mend an agent's VM, and leave it booted with its host key pinned."""

    agent: AgentKey
    vm: Vm | None
    template_node: str
    rebuild: bool
    restart: bool


@dataclass(frozen=True)
class StopVm:
    """Shut an agent's VM down if it runs, and mend its settings without starting it."""

    agent: AgentKey
    vm: Vm


@dataclass(frozen=True)
class ConnectAgent:
    """Export the vault to the VM, mount it, run what roles are due, and make an MCP call."""

    agent: AgentKey
    all_roles: bool
    own_roles: bool
    probe_isolation: bool = False  # even though it is in the export already
    repair_worker: bool = False


@dataclass(frozen=True)
class HoldQuarantine:
    vm: Vm


@dataclass(frozen=True)
class RemoveAgent:
    agent: AgentKey
    vm: Vm | None


@dataclass(frozen=True)
class ShowCondition:
    agent: AgentKey
    condition: str


@dataclass(frozen=True)
class Uninstall:
    node: str


@dataclass(frozen=True)
class ReadySpare:
    spare: AgentKey


@dataclass(frozen=True)
class RemoveSpare:
    spare: AgentKey
    vm: Vm | None


@dataclass(frozen=True)
class MoveWorkspace:
    """Stop a workspace on its old node, and put its VMs on the new one, off and unplugged."""

    workspace: str
    vms: tuple[Vm, ...]
    from_dead_node: bool


@dataclass(frozen=True)
class MoveTemplates:
    vms: tuple[Vm, ...]
    node: str


@dataclass(frozen=True)
class ConvertVault:
    """Stop a workspace, and make a copy on RBD its vault."""

    workspace: str
    vms: tuple[Vm, ...]
    backing: str
    state_size: int


@dataclass(frozen=True)
class DeleteLeftover:
    workspace: str


@dataclass(frozen=True)
class DrainNode:
    node: str


@dataclass(frozen=True)
class FenceNode:
    node: str
    addresses: tuple[str, ...]
    through: str  # the node that tells Ceph
    uses_ceph: bool


@dataclass(frozen=True)
class RejoinNode:
    node: str
    through: str


Action = (
    EnableFirewall
    | AllowNfs
    | SetUpFilter
    | AllowServices
    | SetUpRouting
    | MakeNetwork
    | RemoveNetwork
    | AllowImages
    | SetUpNode
    | BuildTemplate
    | RemoveVm
    | RenameVault
    | MountVault
    | SetUpKeeper
    | SetUpServices
    | WriteExport
    | WithdrawExport
    | RetireVault
    | GiveUpVault
    | PutAwayArchive
    | DeleteArchive
    | ProvideVm
    | StopVm
    | ConnectAgent
    | HoldQuarantine
    | RemoveAgent
    | ShowCondition
    | Uninstall
    | ReadySpare
    | RemoveSpare
    | MoveWorkspace
    | MoveTemplates
    | ConvertVault
    | DeleteLeftover
    | DrainNode
    | FenceNode
    | RejoinNode
)
