"""What cannot be taken from a dead node: its spares, and the workspaces whose vaults are on its own disks."""

from kbfleet.config.backings import parse_backing
from kbfleet.domain.observed import Node
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.keys import StepKey, StepKind
from kbfleet.engine.plan.relocation import is_on_shared_storage
from kbfleet.engine.plan.requests import Recover, Remove


def is_given_up(builder: PlanBuilder, workspace: str) -> bool:
    """Check whether this is the removal, by name, of a workspace whose vault has died with its node."""
    record, request = builder.state.workspaces.get(workspace), builder.request
    if not (record and isinstance(request, Remove) and request.only == workspace):
        return False
    is_dead = builder.is_fenced(record.node) and record.node not in builder.observed.answering
    return is_dead and not parse_backing(record.backing).is_shared


def plan_what_stays(builder: PlanBuilder) -> None:
    request, state = builder.request, builder.state
    if not builder.observed.nodes:
        return
    if isinstance(request, Recover) and request.node not in builder.observed.answering:
        state.spares = {name: spare for name, spare in state.spares.items() if spare.node != request.node}
        _destroy_on_shared_storage(builder, request.node, "")
    elif is_given_up(builder, request.only):
        record = state.workspaces[request.only]
        details = (f"leave it on {record.node} as the archive {record.volume}, and free its name",)
        first = _destroy_on_shared_storage(builder, record.node, request.only)
        builder.add(
            StepKind.VAULT.of(request.only), "remove", details, actions.GiveUpVault(request.only), first
        )


def _destroy_on_shared_storage(builder: PlanBuilder, node: str, workspace: str) -> list[StepKey]:
    """Take a workspace's VMs, or else the spares: they would keep their template from being deleted.

    Those on the node's own storage wait for `rejoin`.
    """
    taken = {agent.vmid for agent in builder.state.agents().values()}
    vms = [
        vm
        for vm in builder.observed.stranded
        if vm.node == node and vm.mark.agent and not vm.is_copy and is_on_shared_storage(builder, vm)
        if (
            vm.mark.agent.workspace == workspace
            if workspace
            else vm.mark.agent.is_spare and vm.vmid not in taken
        )
    ]
    for vm in vms:
        details = (f"take it from {node} and destroy it: it was {vm.mark.agent if workspace else 'a spare'}",)
        action = actions.RemoveVm(vm, taken_to=min(builder.observed.nodes))
        builder.add(
            StepKind.VM.of(vm.vmid), "remove", details, action, [StepKind.FENCE.of(node)], destroys=True
        )
    return [StepKind.VM.of(vm.vmid) for vm in vms]


def plan_archiving(builder: PlanBuilder, node: Node, first: list[StepKey]) -> list[StepKey]:
    """A node that comes back still serves the vaults that were given up meanwhile."""
    keys = []
    latest = {archive.workspace: archive for archive in builder.state.archives if archive.node == node.name}
    hosted = {name for name, record in builder.state.workspaces.items() if record.node == node.name}
    for name, archive in sorted(latest.items()):
        served = node.facts.descriptions.get(name, {})
        is_ours = served.get("fleet") == builder.config.name if served else name in node.facts.mounted
        if is_ours and name not in hosted and not parse_backing(archive.backing).is_shared:
            keys.append(key := StepKind.ARCHIVE.of(archive.volume))
            builder.add(key, "change", ["stop serving it"], actions.PutAwayArchive(archive), first)
    return keys
