"""Whether the nodes have the memory and the disk for what the fleet file asks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.config.schema import AgentConfig
from kbfleet.config.values import format_size
from kbfleet.domain.exports import keeper_caps
from kbfleet.domain.observed import Node, Vm
from kbfleet.domain.property_strings import disk_size
from kbfleet.domain.vm_spec import DISK, spare_size
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.spares import spares_to_make, spares_to_remove
from kbfleet.errors import Problem

MEMORY, DISKS = "memory", "disks"  # beside these, each vault backing is a resource


class Capacity:
    """Counts what would be added to each node."""

    def __init__(self, builder: PlanBuilder) -> None:
        self._draft = builder
        self._wanted = {name: Counter[str]() for name in builder.observed.nodes}
        self._running, self._freed = Counter[str](), Counter[str]()
        for vm in builder.observed.vms:
            self._running[vm.node] += vm.memory_held
            is_stopping = builder.config.is_stopped(vm.mark.agent) and builder.request.covers(vm.mark.agent)
            if is_stopping and not (vm.quarantined or vm.is_copy):
                self._freed[vm.node] += vm.memory_held
        for unread in builder.observed.unread.values():
            self._running[unread.node] += unread.memory
        for workspace in builder.workspaces():
            if workspace in builder.config.workspaces:
                self.count(workspace, builder.state.node_of(workspace))
        for key in spares_to_make(builder):
            self._wanted[builder.state.node_of(key)] += _vm_needs(spare_size(builder.config), None)
        for old in filter(None, spares_to_remove(builder).values()):
            self._freed[old.node] += old.memory_held
        self._promised = defaultdict[str, Counter[str]](Counter)
        for node, needs in self._needs_of_others():
            self._promised[node] += needs

    def count(self, workspace: str, node: str, *, arriving: bool = False) -> None:
        """With `arriving`, the memory that its VMs hold now is another node's."""
        self._wanted[node] += self._needs(workspace, arriving)

    def memory_of(self, workspace: str) -> int:
        return self._needs(workspace, arriving=True)[MEMORY]

    def memory_left(self, node: str) -> int:
        return max(0, self._room(node, MEMORY))

    def roomiest(self, workspace: str, among: Iterable[str], *, arriving: bool = False) -> str:
        """Choose the node with the most memory left, among those where the workspace fits, if any."""
        needs = self._needs(workspace, arriving)
        cores = [size.cores for size in self._sizes(workspace).values()]

        def merit(name: str) -> tuple[bool, bool, int]:
            left = {kind: self._room(name, kind) - self._wanted[name][kind] for kind in {MEMORY, *needs}}
            has_cores = self._draft.observed.nodes[name].cores >= max(cores, default=0)
            return has_cores, all(left[kind] >= amount for kind, amount in needs.items()), left[MEMORY]

        return max(among, key=merit, default="")

    def shortages(self, nodes: Iterable[str]) -> Iterator[Problem]:
        for name in sorted(self._wanted.keys() & set(nodes)):
            node = self._draft.observed.nodes[name]
            for kind, amount in self._wanted[name].items():
                if self._is_known(node, kind) and amount > (room := self._room(name, kind)):
                    shared = {MEMORY: "memory", DISKS: f"space in storage {self._draft.config.storage.vms}"}
                    what = shared.get(kind, f"space for vaults ({kind})")
                    yield Problem(
                        f"Not enough {what} on node {name}: {format_size(amount)} needed, "
                        f"{format_size(max(0, room))} available.",
                        "Ask for less, or add a node"
                        + (", or raise `limits.overcommit`." if kind in shared else "."),
                    )

    def _sizes(self, workspace: str) -> dict[str, AgentConfig]:
        config = self._draft.config
        declared = config.workspaces[workspace].agents if config.declares(workspace) else {}
        return {name: config.agent(workspace, name) for name in declared}

    def _needs(self, workspace: str, arriving: bool) -> Counter[str]:
        state, needs = self._draft.state, Counter[str]()
        record = state.workspaces.get(workspace)
        for name, size in self._sizes(workspace).items():
            if not self._draft.request.covers(key := AgentKey.of(workspace, name)):
                continue
            vm = self._draft.observed.vm_of(state, key) if record and name in record.agents else None
            needs += _vm_needs(size, replace(vm, running=False) if vm and arriving else vm)
        return needs + self._vault_needs(workspace) if self._draft.config.declares(workspace) else needs

    def _vault_needs(self, workspace: str) -> Counter[str]:
        config, record = self._draft.config, self._draft.state.workspaces.get(workspace)
        declared = config.workspaces[workspace]
        made = record.size if record and workspace not in self._draft.converted else 0
        backing = record.backing if record else declared.backing or config.storage.vaults
        needs = Counter({backing: declared.vault_size - made})
        if not made:
            # Unless they travel with the vault, they lie on the same disk as loop files do.
            needs[backing if parse_backing(backing).is_shared else "loop"] += sum(keeper_caps(declared))
        return +needs

    def _needs_of_others(self) -> Iterator[tuple[str, Counter[str]]]:
        """By node, what other changes have been granted, and had not yet made when the nodes were read."""
        config, state, observed = self._draft.config, self._draft.state, self._draft.observed
        for name, workspace in state.workspaces.items():
            if config.declares(name) and not (workspace.size or self._draft.request.covers(name)):
                yield workspace.node, self._vault_needs(name)
        for key, record in state.agents_and_spares().items():
            unread = observed.unread.get(record.vmid or 0)
            is_there = unread and unread.node == state.node_of(key) and unread.memory
            if self._draft.request.covers(key) or is_there or (unread and record.mount):
                continue
            if key.is_spare or config.declares(key):
                size = spare_size(config) if key.is_spare else config.agent(key.workspace, key.name)
                vm = observed.vm_of(state, key)
                if not (vm and (vm.running or record.mount)):
                    yield state.node_of(key), _vm_needs(size, vm)

    def _is_known(self, node: Node, kind: str) -> bool:
        """What is absent, or hidden from the token, is another check's to report."""
        if kind == MEMORY:
            return node.memory > 0
        return self._draft.config.storage.vms in node.storages if kind == DISKS else kind in node.facts.free

    def _room(self, name: str, kind: str) -> int:
        return self._free(name, kind) - self._promised[name][kind]

    def _free(self, name: str, kind: str) -> int:
        node, config = self._draft.observed.nodes[name], self._draft.config
        if not self._is_known(node, kind):
            return 0
        if kind == MEMORY:
            # A VM uses less than it was promised, and may yet take all of it.
            others = max(0, node.memory_used - self._running[name])
            promised = self._running[name] - self._freed[name]
            return int((node.memory - others) * config.limits.overcommit) - promised
        if kind == DISKS:
            return int(node.storages[config.storage.vms].free * config.limits.overcommit)
        return node.facts.free[kind]


def _vm_needs(size: AgentConfig, vm: Vm | None) -> Counter[str]:
    memory = size.memory - (vm.memory_held if vm else 0) if size.power == "running" else 0
    return +Counter({MEMORY: memory, DISKS: size.disk - (disk_size(vm.config.get(DISK, "")) if vm else 0)})
