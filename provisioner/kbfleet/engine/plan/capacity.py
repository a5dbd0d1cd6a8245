"""Whether the nodes have the memory and the disk for what the fleet file asks."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.config.schema import AgentConfig
from kbfleet.config.values import format_size
from kbfleet.domain.exports import keeper_caps
from kbfleet.domain.observed import Node, Vm
from kbfleet.domain.property_strings import disk_size, properties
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
            self._running[vm.node] += _memory_held(vm)
            is_stopping = builder.config.is_stopped(vm.mark.agent) and builder.request.covers(vm.mark.agent)
            if is_stopping and not (vm.quarantined or vm.is_copy):
                self._freed[vm.node] += _memory_held(vm)
        for unread in builder.observed.unread.values():
            self._running[unread.node] += unread.memory
        for workspace in builder.workspaces():
            if workspace in builder.config.workspaces:
                self.count(workspace, builder.state.node_of(workspace))
        for key in spares_to_make(builder):
            self._wanted[builder.state.node_of(key)] += _vm_needs(spare_size(builder.config), None)
        for old in filter(None, spares_to_remove(builder).values()):
            self._freed[old.node] += _memory_held(old)
        self._promised = defaultdict[str, Counter[str]](Counter)
        for node, needs in self._needs_of_others():
            self._promised[node] += needs

    def count(self, workspace: str, node: str) -> None:
        self._wanted[node] += self._needs(workspace)

    def roomiest(self, workspace: str) -> str:
        """Choose the node with the most memory left, among those where the workspace fits, if any."""
        config, needs = self._draft.config, self._needs(workspace)
        cores = [config.agent(workspace, agent).cores for agent in config.workspaces[workspace].agents]

        def merit(name: str) -> tuple[bool, bool, int]:
            left = {kind: self._room(name, kind) - self._wanted[name][kind] for kind in {MEMORY, *needs}}
            has_cores = self._draft.observed.nodes[name].cores >= max(cores, default=0)
            return has_cores, all(left[kind] >= amount for kind, amount in needs.items()), left[MEMORY]

        return max(sorted(self._wanted), key=merit, default="")

    def shortages(self) -> Iterator[Problem]:
        for name, wanted in self._wanted.items():
            node = self._draft.observed.nodes[name]
            for kind, amount in wanted.items():
                if self._is_known(node, kind) and amount > (room := self._room(name, kind)):
                    shared = {MEMORY: "memory", DISKS: f"space in storage {self._draft.config.storage.vms}"}
                    what = shared.get(kind, f"space for vaults ({kind})")
                    yield Problem(
                        f"Not enough {what} on node {name}: {format_size(amount)} needed, "
                        f"{format_size(max(0, room))} available.",
                        "Ask for less, or add a node"
                        + (", or raise `limits.overcommit`." if kind in shared else "."),
                    )

    def _needs(self, workspace: str) -> Counter[str]:
        config, state = self._draft.config, self._draft.state
        declared, record = config.workspaces[workspace], state.workspaces.get(workspace)
        needs = Counter[str]()
        for name in declared.agents:
            key = AgentKey.of(workspace, name)
            if not self._draft.request.covers(key):
                continue
            vm = self._draft.observed.vm_of(state, key) if record and name in record.agents else None
            needs += _vm_needs(config.agent(workspace, name), vm)
        return needs + self._vault_needs(workspace)

    def _vault_needs(self, workspace: str) -> Counter[str]:
        config, record = self._draft.config, self._draft.state.workspaces.get(workspace)
        declared, made = config.workspaces[workspace], record.size if record else 0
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
            if self._draft.request.covers(key) or (unread and (unread.memory or record.mount)):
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
    memory = size.memory - (_memory_held(vm) if vm else 0) if size.power == "running" else 0
    return +Counter({MEMORY: memory, DISKS: size.disk - (disk_size(vm.config.get(DISK, "")) if vm else 0)})


def _memory_held(vm: Vm) -> int:
    return int(properties(vm.config.get("memory", "512"), "current")["current"]) << 20 if vm.running else 0
