"""All the state of a cluster. Callers hold `scheduler.turn`."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from kblab.api.errors import failure
from kblab.api.model.access import Access
from kblab.api.model.files import Files, installed_files
from kblab.api.model.firewall import FirewallConfig
from kblab.api.model.scheduler import Scheduler
from kblab.api.model.sdn import Sdn
from kblab.api.model.storage import Storage, Volume
from kblab.api.model.tasks import Task, Tasks, Worker
from kblab.api.model.triggers import Triggers
from kblab.api.model.vm import Vm
from kblab.api.timing import Timing
from kblab.api.topology import NodeSpec
from kblab.backend import NO_FIREWALL, Backend, BackendError, Firewall

NAME = "lab"


@dataclass(eq=False)
class Node:
    spec: NodeSpec
    storages: dict[str, Storage]
    firewall: FirewallConfig = field(default_factory=FirewallConfig)
    vnets: set[str] = field(default_factory=set)  # the SDN bridges that exist on it
    firewall_in_force: Firewall = NO_FIREWALL
    reachable: bool = True  # from the other nodes
    votes: bool = True  # its corosync runs, which it does earlier in a boot than its API
    powered: bool = True
    awaits_quorum: bool = False  # to start its guests, after a boot
    last_report: float = 0  # of its VMs' statistics
    stale_files: Files | None = None  # its /etc/pve, while it has no quorum
    strays: set[int] = field(default_factory=set)  # VMs that run on, though another node has taken them
    booted: float = field(default_factory=time.time)

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def online(self) -> bool:
        return self.reachable and self.powered

    def hears(self, other: "Node") -> bool:
        return other is self or all(node.reachable and node.votes for node in (self, other))

    def reaches(self, other: "Node") -> bool:
        """Whether it can pass a call on to the other."""
        return other is self or (self.reachable and other.online)


class Cluster:
    def __init__(
        self, backend: Backend, version: str, nodes: Sequence[NodeSpec], timing: Timing, witness: bool
    ) -> None:
        self.backend = backend
        self.version = version
        self.timing = timing
        self.scheduler = Scheduler(timing.lock_factor)
        self.nodes = _build_nodes(nodes, version)
        self.local_node = self.nodes[nodes[0].name]  # the one that clients talk to
        self.witness = witness
        self.files = installed_files(self.nodes)
        self.access = Access(version)
        self.tasks = Tasks(self.scheduler, timing)
        self.triggers = Triggers()
        self.sdn = Sdn()
        self.vms: dict[int, Vm] = {}
        self.statistics: dict[int, dict[str, Any]] = {}
        self.frozen_statistics: dict[int, dict[str, Any]] = {}  # kept stale past any cycle, for tests
        self.firewall = FirewallConfig()
        self.security_groups: dict[str, FirewallConfig] = {}
        self.user_tag_access: dict[str, str] = {}
        self.firewall_trial_ends: float | None = None
        self.quorum_withheld = False
        self.writes = 0  # counts what may have changed the configuration

    @property
    def is_clustered(self) -> bool:
        return len(self.nodes) > 1 or self.quorum_withheld

    def is_quorate(self, node: Node) -> bool:
        """A witness votes with the nodes that are not cut off."""
        if not self.is_clustered:
            return True
        votes = sum(map(node.hears, self.nodes.values())) + (self.witness and node.reachable)
        return node.votes and not self.quorum_withheld and votes > (len(self.nodes) + self.witness) / 2

    def require_quorum(self, node: Node) -> None:
        if not self.is_quorate(node):
            raise failure("cluster not ready - no quorum?")

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise failure(f"hostname lookup '{name}' failed - failed to get address info for: {name}")
        return self.nodes[name]

    def vm(self, node: str, vmid: int) -> Vm:
        vm = self.vms.get(vmid)
        if vm is None or vm.node != node:
            raise failure(f"Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist")
        return vm

    def storage(self, node: str, name: str) -> Storage:
        if name in self.nodes[node].storages:
            return self.nodes[node].storages[name]
        if self.storages_named(name):
            raise failure(f"storage '{name}' is not available on node '{node}'")
        raise failure(f"storage '{name}' does not exist")

    def storages_named(self, name: str) -> list[Storage]:
        return [node.storages[name] for node in self.nodes.values() if name in node.storages]

    def storage_definitions(self) -> dict[str, dict[str, Any]]:
        definitions = {}
        for name in sorted({name for node in self.nodes.values() for name in node.storages}):
            holders = [node for node in self.nodes.values() if name in node.storages]
            only_on = ",".join(node.name for node in holders) if len(holders) < len(self.nodes) else None
            definitions[name] = holders[0].storages[name].settings() | {"nodes": only_on}
        return definitions

    def volume(self, node: str, volid: str) -> tuple[Storage, Volume]:
        name, colon, volume = volid.partition(":")
        if not colon:
            raise failure(f"unable to parse volume ID '{volid}'")
        storage = self.storage(node, name)
        return storage, storage.find(volume)

    def is_running(self, vm: Vm) -> bool:
        return bool(vm.started) and self.backend.is_running(vm.vmid)

    def lock_vm(
        self, vmid: int, seconds: float = 10, *, shared: bool = False
    ) -> AbstractContextManager[None]:
        complaint = f"can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout"
        return self.scheduler.lock(complaint, seconds, shared=shared)

    @contextmanager
    def lock_storage(self, node: str, storage: Storage) -> Iterator[None]:
        """Hold the storage for one volume operation."""
        scope = "" if storage.shared else node
        with self.scheduler.lock(storage.lock_complaint, 10, scope=scope):
            self.scheduler.sleep(self.timing.allocation)
            yield

    @contextmanager
    def machines(self) -> Iterator[Backend]:
        """Call the backend without holding up the rest of the cluster."""
        with self.scheduler.aside():
            try:
                yield self.backend
            except BackendError as error:
                raise failure(str(error)) from error

    def fork(self, node: str, kind: str, subject: object, user: str, worker: Worker) -> Task:
        task = self.tasks.fork(node, kind, str(subject), user, worker)
        if warning := self.triggers.fire("task warning", kind):
            task.warn(warning)
        task.doom = self.triggers.fire("task failure", kind)
        task.killed = bool(self.triggers.fire("task death", kind))
        return task

    def add_foreign_vm(self, vmid: int, node: str, name: str = "other") -> None:
        """Another tool's VM, which is in no pool."""
        self.vms.setdefault(vmid, Vm(vmid, node, {"name": name, "description": "Made by another tool"}))

    def summarise(self, vm: Vm) -> dict[str, Any]:
        running = self.is_running(vm)
        return {
            "name": vm.name,
            "status": "running" if running else "stopped",
            "template": int(vm.is_template),
            "maxmem": vm.memory_mib << 20,
            "mem": vm.memory_mib << 20 if running else 0,
            "maxdisk": vm.disk_size,
            "uptime": int(time.time() - vm.started) if running else 0,
        }

    def refresh_statistics(self) -> None:
        """A lost node reports nothing, and what it last reported is kept for a while."""
        old, self.statistics = self.statistics, {}
        for vmid, vm in self.vms.items():
            node = self.nodes[vm.node]
            if node.online:
                self.statistics[vmid] = self.summarise(vm) | {"maxcpu": vm.cores}
                node.last_report = time.time()
            elif vmid in old and time.time() - node.last_report < self.timing.statistics_lifetime:
                self.statistics[vmid] = old[vmid]

    def reload_network(self, node: Node) -> None:
        vnets = self.sdn.vnets_on(node.name)
        with self.machines() as backend:
            backend.apply_network(node.name, vnets)
        node.vnets = {vnet.name for vnet in vnets}


def _build_nodes(specs: Sequence[NodeSpec], version: str) -> dict[str, Node]:
    shared: dict[str, Storage] = {}
    nodes = {}
    for spec in specs:
        storages = [Storage(storage, version) for storage in spec.storages]
        storages = [shared.setdefault(each.name, each) if each.shared else each for each in storages]
        nodes[spec.name] = Node(spec, {storage.name: storage for storage in storages})
    return nodes
