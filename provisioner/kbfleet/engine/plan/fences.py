"""Steps that shut a dead node out of Ceph, and that let a drained or fenced node back in."""

from collections.abc import Iterator

from kbfleet.config.backings import parse_backing
from kbfleet.domain.observed import Node
from kbfleet.domain.state import NodeRecord
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.dead_node import plan_archiving
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.losses import listed
from kbfleet.engine.plan.platform import plan_removal
from kbfleet.engine.plan.relocation import is_on_shared_storage
from kbfleet.engine.plan.requests import Recover, Rejoin
from kbfleet.engine.plan.steps import Consent
from kbfleet.errors import Problem


def plan_fences(builder: PlanBuilder) -> None:
    """Plan each fence that is not known to be up, if anything is to be taken from behind one."""
    state, request = builder.state, builder.request
    targets = {state.node_of(move.workspace) for move in builder.planned(actions.MoveWorkspace)}
    if not (targets or isinstance(request, Recover)):
        return
    for name, record in sorted(state.nodes.items()):
        if not (builder.is_fenced(name) and not record.fenced_at and builder.observed.nodes):
            continue
        # Every node has the router's address on the agents' network, and may have more in common.
        shared = {one for other in state.nodes.values() if other is not record for one in other.addresses}
        addresses = tuple(address for address in record.addresses if address not in shared)
        through = _with_kb(builder, targets)
        action = actions.FenceNode(name, addresses, through, _uses_ceph(builder))
        details = [f"shut {', '.join(addresses) or 'it'} out of Ceph"] * action.uses_ceph + [
            "place nothing on it"
        ]
        builder.add(StepKind.FENCE.of(name), "add", details, action, [StepKind.NODE.of(through)])
        if record.closed != "fenced":
            builder.consents[Consent.FENCE] = (
                f"Fence {name}. That shuts every Ceph client on it out until `kbfleet node rejoin`, also "
                "VMs, containers and mounts that are not kbfleet's. Power the node off first: a fence stops "
                "nothing there, and guards no disk outside Ceph."
            )


def plan_rejoin(builder: PlanBuilder, request: Rejoin) -> None:
    name, observed = request.node, builder.observed
    record = builder.state.nodes.get(name, NodeRecord())
    if not record.closed:
        builder.notices.append(f"Node {name} is neither drained nor fenced.")
        return
    if not (node := observed.nodes.get(name) or observed.returned):
        builder.refuse(f"Node {name} is not back in the cluster.", "Try again once it answers, with quorum.")
        return
    builder.problems += _obstacles(builder, node, record)
    recorded = {agent.vmid for agent in builder.state.agents_and_spares().values()}
    replaced = [
        vm
        for vm in observed.stranded
        if vm.node == name and vm.mark.agent and not vm.is_copy and vm.vmid not in recorded
        if not is_on_shared_storage(builder, vm)
    ]
    for vm in replaced:  # its address is no longer its own
        plan_removal(builder, vm, f"once {vm.mark.agent}, and replaced when {name} was fenced")
    details = [f"let {', '.join(record.fences)} into Ceph again"] * bool(record.fences)
    action = actions.RejoinNode(name, _with_kb(builder, set()))
    first = [StepKind.VM.of(vm.vmid) for vm in replaced]
    first += plan_archiving(builder, node, list(first))
    builder.add(StepKind.REJOIN.of(name), "change", [*details, "place workspaces on it again"], action, first)


def _obstacles(builder: PlanBuilder, node: Node, record: NodeRecord) -> Iterator[Problem]:
    workspaces, name = builder.state.workspaces, node.name
    gone = {workspace: one for workspace, one in workspaces.items() if one.node != name}
    if leaving := [workspace for workspace, one in gone.items() if one.leaving == name]:
        command = "recover" if record.closed == "fenced" else "drain"
        yield Problem(f"{listed(leaving)} has yet to leave {name}.", f"Run `kbfleet node {command} {name}`.")
    elif held := [one for one in node.facts.rbd_vaults if one in gone and _is_shared(gone[one].backing)]:
        yield Problem(f"Node {name} still holds the vault of {listed(held)}.", "Reboot it.")
    elif record.fenced_at and builder.observed.nodes:
        # VMs that were taken from it run on there, where Proxmox no longer lists them.
        now = max(other.facts.time for other in builder.observed.nodes.values())
        if now - node.uptime < record.fenced_at:
            yield Problem(f"Node {name} has not been rebooted since it was fenced.", "Reboot it.")


def _uses_ceph(builder: PlanBuilder) -> bool:
    state, nodes = builder.state, builder.observed.nodes.values()
    backings = {one.backing for one in state.workspaces.values()} | {one.backing for one in state.archives}
    kinds = {storage.kind for node in nodes for storage in node.storages.values()}
    return "rbd" in kinds or any(map(_is_shared, backings))


def _is_shared(backing: str) -> bool:
    return parse_backing(backing).is_shared


def _with_kb(builder: PlanBuilder, being_set_up: set[str]) -> str:
    """Choose the node that talks to Ceph."""
    nodes = builder.observed.nodes
    return max(
        sorted(nodes), key=lambda name: (name in being_set_up, bool(nodes[name].facts.package)), default=""
    )
