"""What was observed of Proxmox and the nodes, as plain values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.firewall import GuestFirewall, Rule
from kbfleet.domain.marks import Mark, says_quarantined
from kbfleet.domain.property_strings import is_on, properties, tag_set
from kbfleet.domain.state import State
from kbfleet.errors import Problem

QUARANTINE_TAG = "quarantined"
_DRIVE = re.compile(r"(scsi|virtio|sata|ide|efidisk|tpmstate|unused)\d+")


@dataclass(frozen=True)
class Vm:
    """A VM that carries the fleet's mark."""

    vmid: int
    node: str
    mark: Mark
    running: bool
    config: Mapping[str, str]  # with pending values as if in force
    pending: frozenset[str]
    firewall: GuestFirewall
    ha_managed: bool = False
    is_stranded: bool = False  # on a dead or fenced node: only its file was read, and not its firewall

    @property
    def path(self) -> str:
        return f"/nodes/{self.node}/qemu/{self.vmid}"

    @property
    def is_copy(self) -> bool:
        return self.mark.vmid != self.vmid

    @property
    def is_template(self) -> bool:
        return is_on(self.config.get("template"))

    @property
    def tags(self) -> frozenset[str]:
        return tag_set(self.config.get("tags", ""))

    @property
    def quarantined(self) -> bool:
        """The tag counts by itself too: an operator may set it, and the first release wrote nothing else."""
        return says_quarantined(self.config.get("description", "")) or QUARANTINE_TAG in self.tags

    @property
    def nic(self) -> dict[str, str]:
        return properties(self.config.get("net0", ""), "model")

    @property
    def nic_names(self) -> list[str]:
        return sorted(name for name in self.config if name[:3] == "net" and name[3:].isdigit())

    @property
    def memory_held(self) -> int:
        return (
            int(properties(self.config.get("memory", "512"), "current")["current"]) << 20
            if self.running
            else 0
        )

    @property
    def storages(self) -> frozenset[str]:
        drives = (properties(text, "file") for name, text in self.config.items() if _DRIVE.fullmatch(name))
        return frozenset(drive.get("file", "none").partition(":")[0] for drive in drives) - {"none"}

    def filters_address(self, address: str) -> bool:
        """Check whether the firewall holds its untagged frames to this source address."""
        return is_on(self.nic.get("firewall")) and self.firewall.filters_address(address)

    def stops_spoofing(self, address: str) -> bool:
        return self.filters_address(address) and self.firewall.drops_tagged_frames


@dataclass(frozen=True)
class UnreadVm:
    """The VM of an agent that a change does not concern."""

    node: str
    memory: int  # zero unless it runs


@dataclass(frozen=True)
class Storage:
    kind: str
    content: frozenset[str]
    shared: bool
    free: int


@dataclass(frozen=True)
class Space:
    size: int
    free: int


@dataclass(frozen=True)
class PoolHealth:
    """The Ceph pool of a storage, as one node sees it."""

    problem: str = ""  # why the node cannot use it
    hint: str = ""
    size: int = 0  # the copies that it keeps
    min_size: int = 0  # and those that a write waits for
    free: int | None = None  # unknown while Ceph has no manager


@dataclass(frozen=True)
class NodeFacts:
    """A node's operating system. Keys are workspace names unless stated."""

    time: float = 0
    package: str = ""  # the digest of the kb that works there
    addresses: Mapping[str, str] = field(default_factory=dict)  # the interface of each, by address/prefix
    uplink: str = ""  # the interface that leads to the internet
    forwarding: frozenset[str] = frozenset()  # the interfaces that forward IPv4
    stable_macs: frozenset[str] = frozenset()  # the bridges whose MAC does not follow their guests
    pinned_bridges: frozenset[str] = frozenset()  # those that get their MAC from a file of ours at boot
    checks_sources: bool = True  # rp_filter is not 0
    has_filter_tools: bool = False  # nft and conntrack
    filter_files: Mapping[str, str] = field(default_factory=dict)  # of the packet filter, by path
    filtered_subnets: frozenset[str] = frozenset()  # those that it knows; none unless it is in force to stay
    unlisted_clients: frozenset[str] = frozenset()  # of other exports; it leaves the NFS port open for them
    nfs_running: bool = False
    nfsv3: bool = False
    other_exports: bool = False
    nfs_clients: frozenset[str] = frozenset()
    export_files: Mapping[str, str] = field(default_factory=dict)
    exported: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # options by client
    descriptions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # of every fleet
    mounted: Mapping[str, Space] = field(default_factory=dict)
    occupied: frozenset[str] = frozenset()  # files lie where the vault would be mounted
    keepers: frozenset[str] = frozenset()
    keeper_reports: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    free: Mapping[str, int] = field(default_factory=dict)  # by backing; one that is absent is left out
    pools: Mapping[str, PoolHealth] = field(default_factory=dict)  # by backing, of those on RBD
    # Those that it holds or would bring up at boot, with the size of the filesystem for their state:
    rbd_vaults: Mapping[str, int] = field(default_factory=dict)
    stalled: frozenset[str] = frozenset()  # their images do not answer
    installed_services: frozenset[str] = frozenset()  # gateway, proxy
    # Of this fleet:
    running_services: frozenset[str] = frozenset()
    service_files: Mapping[str, str] = field(default_factory=dict)  # by path
    keys: Mapping[str, float] = field(default_factory=dict)  # when each was set, by its file's name
    tokens_today: Mapping[str, int] = field(default_factory=dict)  # by uid
    conditions: Mapping[str, str] = field(default_factory=dict)  # what agents.md shows, by workspace/agent
    lock_holder: str = ""
    other_fleets: frozenset[str] = frozenset()


@dataclass(frozen=True)
class GuestFacts:
    """What a VM says of itself. Good for reports and repairs, never for access."""

    mounted: bool = False
    package: str = ""
    service: bool = False
    worker: str = ""  # the checksum of its settings, if it can take tasks
    answers: bool = False  # an MCP call succeeded
    error: str = ""


@dataclass(frozen=True)
class Node:
    name: str
    facts: NodeFacts
    memory: int
    memory_used: int
    storages: Mapping[str, Storage]
    bridges: frozenset[str]
    rules: tuple[Rule, ...]
    network_ready: bool
    cores: int = 0  # zero if the token cannot see them
    firewall_options: Mapping[str, str] = field(default_factory=dict)
    uptime: int = 0

    @property
    def uses_nftables(self) -> bool:
        return is_on(self.firewall_options.get("nftables"))


@dataclass(frozen=True)
class Sdn:
    zone: bool = False
    vnet: bool = False
    subnets: tuple[str, ...] = ()
    nodes: frozenset[str] = frozenset()  # those that the zone is limited to; none means all
    pending: tuple[str, ...] = ()  # the zones and vnets with edits not yet applied


@dataclass(frozen=True)
class Observed:
    version: str
    quorate: bool
    permissions: Mapping[str, Mapping[str, int]]
    firewall_on: bool
    sdn: Sdn
    cluster_addresses: tuple[str, ...]
    nodes: Mapping[str, Node]
    unreachable: Mapping[str, Problem]
    unknown_nodes: Mapping[str, Problem]  # in the fleet file, but not in the cluster
    vms: tuple[Vm, ...]
    hidden_ids: frozenset[int]  # recorded ids that are taken by a VM that we cannot read
    state: State
    guests: Mapping[AgentKey, GuestFacts] = field(default_factory=dict)  # only of those that were asked
    ebtables_on: bool = True
    firewall_seen: bool = True  # false if the token may not read the datacenter's options
    unread: Mapping[int, UnreadVm] = field(default_factory=dict)  # by id; these are not in `vms`
    unread_workspaces: frozenset[str] = frozenset()  # they exist, and are not in `state`
    answering: frozenset[str] = frozenset()  # the nodes that show any sign of life
    stranded: tuple[Vm, ...] = ()  # these are not in `vms`
    returned: Node | None = None  # a fenced node that is to rejoin

    def nodes_without_arp_filter(self) -> list[str]:
        """List the nodes where `ebtables: 0` lets VMs forge ARP. The nftables firewall has its own filter."""
        return [
            name for name, node in sorted(self.nodes.items()) if not (self.ebtables_on or node.uses_nftables)
        ]

    def lets_vms_spoof(self, node: str) -> bool:
        """Check whether the datacenter's options are seen to undo the firewall of every VM on a node."""
        return self.firewall_seen and (not self.firewall_on or node in self.nodes_without_arp_filter())

    def vm_of(self, state: State, key: AgentKey) -> Vm | None:
        """Find an agent's VM.

        The one marked with its name, or the recorded one while it is being renamed or taken as a spare.
        """
        record = state.agent(key)
        recorded = record.vmid
        candidates = [
            vm
            for vm in self._by_agent_name.get(key.name, ())
            if vm.mark.agent == key
            or (vm.vmid == recorded and not self._exists(state, vm.mark.agent.workspace))
        ]
        if record.was_spare:
            candidates += [vm for vm in self._spares if vm.vmid == recorded]
        return min(candidates, key=lambda vm: (vm.vmid != recorded, vm.vmid), default=None)

    def _exists(self, state: State, workspace: str) -> bool:
        return workspace in state.workspaces or workspace in self.unread_workspaces

    @cached_property
    def _spares(self) -> list[Vm]:
        return [vm for vm in self.vms if vm.mark.agent.is_spare and not vm.is_copy]

    @cached_property
    def _by_agent_name(self) -> Mapping[str, list[Vm]]:
        groups: dict[str, list[Vm]] = {}
        for vm in self.vms:
            if vm.mark.agent and not vm.is_copy:
                groups.setdefault(vm.mark.agent.name, []).append(vm)
        return groups

    @property
    def major_version(self) -> int:
        return int(self.version.partition(".")[0])
