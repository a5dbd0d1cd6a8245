"""Where a node's workspaces go when it is drained or has died."""

from dataclasses import replace

from kbfleet.config.backings import parse_backing
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.expected import with_vms_stopped_on
from kbfleet.engine.plan.keys import StepKind
from kbfleet.engine.plan.losses import listed
from kbfleet.engine.plan.relocation import can_move_whole, is_on_shared_storage, obstacles, send
from kbfleet.engine.plan.requests import Drain, Recover


def drain(builder: PlanBuilder, request: Drain) -> None:
    node, state = request.node, builder.state
    if not (node in state.nodes and state.nodes[node].closed):
        builder.add(StepKind.DRAIN.of(node), "change", ["place nothing more on it"], actions.DrainNode(node))
    if node not in builder.observed.nodes:
        return
    for spare in state.spares.values():
        spare.ready = spare.ready and spare.node != node
    archived = {archive.volume for archive in state.archives if archive.node == node}
    for name, move in state.moves.items():
        if move.volume in archived:  # an earlier drain was stopped half-way through this one
            builder.rebuilt[name] = state.node_of(name) if name in state.workspaces else move.node
    _evacuate(builder, request, [name for name in builder.workspaces() if state.node_of(name) == node])
    builder.request = replace(request, names=request.names - builder.rebuilt.keys())


def recover(builder: PlanBuilder, request: Recover) -> None:
    node, state = request.node, builder.state
    if not builder.is_fenced(node):
        builder.refuse(
            f"Node {node} answers, so it is not dead.",
            f"Run `kbfleet node drain {node}` instead. If that cannot work, power it off first.",
        )
        builder.request = replace(request, names=frozenset())
        return
    hosted = sorted(name for name, record in state.workspaces.items() if record.node == node)
    if local := [name for name in hosted if name not in request.names]:
        builder.notices.append(
            f"The vaults of {listed(local)} are on the disks of {node}, and stay there. Bring the node back; "
            "or remove each workspace, create it again and run `kbfleet vault restore`."
        )
    _evacuate(builder, request, [name for name in hosted if name in request.names])


def _evacuate(builder: PlanBuilder, request: Drain | Recover, workspaces: list[str]) -> None:
    others = [node for node in builder.open_nodes() if node != request.node]
    if not others:
        if workspaces:
            builder.refuse(
                f"No other node can take {listed(workspaces)}.",
                "Add one to `nodes`, or bring one back with `kbfleet node rejoin`.",
            )
        return
    capacity = Capacity(builder)
    for name in sorted(workspaces, key=lambda name: -capacity.memory_of(name)):
        fit = [node for node in others if not any(obstacles(builder, name, node))]
        node = capacity.roomiest(name, fit or others, arriving=True)
        capacity.count(name, node, arriving=True)
        if isinstance(request, Recover) or can_move_whole(builder, name):
            send(builder, name, node)
            builder.state.workspaces[name].left.append(request.node)
        else:
            builder.rebuilt[name] = node
    if builder.rebuilt:  # each has a plan of its own, which does not know of the others
        builder.problems += capacity.shortages(set(builder.rebuilt.values()))
    _move_templates(builder, request.node, others[0])
    heir = max(others, key=lambda node: bool(builder.observed.nodes[node].facts.package))
    moving = {move.volume for move in builder.state.moves.values()}
    for archive in (archive for archive in builder.state.archives if archive.volume not in moving):
        if archive.node == request.node and parse_backing(archive.backing).is_shared:
            archive.node = heir  # so that it can be erased without that node


def _move_templates(builder: PlanBuilder, node: str, target: str) -> None:
    """Only a template's own node can clone it."""
    observed = builder.observed
    templates = tuple(
        vm
        for vm in (*observed.vms, *observed.stranded)
        if vm.node == node and vm.is_template and not vm.is_copy and is_on_shared_storage(builder, vm)
    )
    if templates:
        key, action = StepKind.TEMPLATE.of(f"of {node}"), actions.MoveTemplates(templates, target)
        builder.add(key, "change", [f"move to {target}"], action)
        builder.observed = with_vms_stopped_on(observed, templates, target)
