"""Spare VMs: which one a new agent takes, and the steps that keep their number up.

A spare is never repaired. One that differs from a new one in any way is replaced.
"""

from collections.abc import Iterator

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.observed import Vm
from kbfleet.domain.property_strings import disk_size
from kbfleet.domain.state import AgentRecord, SpareRecord
from kbfleet.domain.vm_spec import DISK, agent_spec, spare_size
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.agents import plan_new_vm, vm_needs
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.requests import RollOutTemplate

_SIZE = {"cores", "cpu", "memory", "disk", "power"}


def take_spare(builder: PlanBuilder, key: AgentKey, uid: int) -> bool:
    """Give a new agent a spare's VM and address, if one fits. From then on there is no such spare."""
    config, state = builder.config, builder.state
    wanted = config.agent(key.workspace, key.name)
    if wanted.model_dump(include=_SIZE) != spare_size(config).model_dump(include=_SIZE):
        return False
    spares = _sound_spares(builder, state.node_of(key)).items()
    spare = next((one for one, vm in spares if builder.digests.holds_packages(vm.mark.template, key)), None)
    if spare is None:
        return False
    record = state.spares.pop(spare.name).vm.model_copy(update={"uid": uid, "was_spare": True})
    state.workspaces[key.workspace].agents[key.name] = record
    record.booted = agent_spec(config, state, key).boot_digest  # only its name differs
    return True


def enrol_spares(builder: PlanBuilder, ids: Iterator[int], addresses: Iterator[str]) -> None:
    """Record the spares to be made, and keep agents from taking those that are to go."""
    state = builder.state
    for node in sorted(builder.observed.nodes):
        count = (
            builder.config.spares if node in builder.open_nodes() and not builder.request.destroys_vms else 0
        )
        kept = list(_sound_spares(builder, node))[:count] if count else []
        for key in state.spare_keys():
            if state.node_of(key) == node and key not in kept:
                state.spares[key.name].ready = False
        for _ in range(count - len(kept)):
            record = AgentRecord(uid=next(ids), address=next(addresses))
            state.spares[str(record.uid)] = SpareRecord(node=node, vm=record)


def plan_spares(builder: PlanBuilder) -> None:
    state = builder.state
    leaving = spares_to_remove(builder)
    for key, vm in leaving.items():
        details = (f"destroy VM {vm.vmid}, a spare" if vm else "forget it: it has no VM",)
        builder.add(StepKind.SPARE.of(key), "remove", details, actions.RemoveSpare(key, vm))
    for key in spares_to_make(builder):
        node = state.node_of(key)
        room = tuple(StepKind.SPARE.of(old) for old in leaving if state.node_of(old) == node)
        plan_new_vm(builder, agent_spec(builder.config, state, key), None, room)
        needs = (StepKind.VM.of(key), *vm_needs(builder, key))
        details = ("check that it is isolated, and keep it for a new agent",)
        builder.add(StepKind.SPARE.of(key), "add", details, actions.ReadySpare(key), needs)


def spares_to_make(builder: PlanBuilder) -> list[AgentKey]:
    return [key for key in builder.state.spare_keys() if key.name not in builder.observed.state.spares]


def spares_to_remove(builder: PlanBuilder) -> dict[AgentKey, Vm | None]:
    state, observed = builder.state, builder.observed
    return {
        key: observed.vm_of(state, key)
        for key in state.spare_keys()
        if builder.request.covers(key)
        and key.name in observed.state.spares
        and not state.spares[key.name].ready
        and state.node_of(key) in observed.nodes
    }


def _sound_spares(builder: PlanBuilder, node: str) -> dict[AgentKey, Vm]:
    state, digests, found = builder.state, builder.digests, {}
    for key in state.spare_keys():
        spare, vm = state.spares[key.name], builder.vm_of(key)
        if not (spare.ready and vm and vm.running and spare.node == vm.node == node):
            continue
        spec = agent_spec(builder.config, state, key)
        if (
            vm.vmid == spare.vm.vmid
            and digests.is_current(vm.mark.template)
            # A rollout also gives the spares the programs and packages that were added since.
            and (vm.mark.template == digests.template or not isinstance(builder.request, RollOutTemplate))
            and (vm.nic_names, disk_size(vm.config.get(DISK, ""))) == (["net0"], spec.disk)
            and not (vm.pending or vm.quarantined or spec.firewall_faults(vm))
            and not (spec.changed_settings(vm) or spec.changed_nic(vm, link_down=False))
        ):
            found[key] = vm
    return found
