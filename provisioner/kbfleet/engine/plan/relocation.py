"""A workspace on shared storage changes its node whole and cold, with its VMs' disks.

Its record names the new node from the start, and the old one in `leaving`. So any plan for the workspace
goes on with the move. One step stops it there and hands its VMs over, and ordinary steps start it anew.
"""

from collections.abc import Iterator
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.backings import parse_backing
from kbfleet.domain.observed import Vm
from kbfleet.domain.paths import vault_path
from kbfleet.domain.pools import pool_problem
from kbfleet.engine.plan import actions
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.expected import with_vault_down, with_vms_stopped_on
from kbfleet.engine.plan.keys import NETWORK, StepKind
from kbfleet.engine.plan.requests import MoveWhole
from kbfleet.errors import Problem
from kbwire.services import key_file_name

_SETTING_A_KEY_SECONDS = 120  # between the first node and the last, with their clocks' difference
_STOPPING = {StepKind.MOVE, StepKind.CONVERSION}
_OF_A_WORKSPACE = {
    StepKind.EXPORT,
    StepKind.RENAME,
    StepKind.VAULT,
    StepKind.KEEPER,
    StepKind.SERVICES,
    StepKind.VM,
    StepKind.AGENT,
}


def is_on_shared_storage(builder: PlanBuilder, vm: Vm) -> bool:
    nodes = builder.observed.nodes.values()
    return vm.storages <= {name for node in nodes for name, one in node.storages.items() if one.shared}


def can_move_whole(builder: PlanBuilder, workspace: str) -> bool:
    record = builder.state.workspaces[workspace]
    vms = _vms_of(builder, workspace)
    return parse_backing(record.backing).is_shared and all(is_on_shared_storage(builder, vm) for vm in vms)


def direct(builder: PlanBuilder, request: MoveWhole) -> None:
    """Give a workspace the node that `workspace move` names."""
    name, node = request.only, request.node
    if name not in builder.workspaces():
        return  # reported with its node
    record = builder.state.workspaces[name]
    if node not in builder.observed.nodes:
        builder.problems += filter(None, [builder.observed.unreachable.get(node)])
    elif node != record.node and not can_move_whole(builder, name):
        builder.rebuilt[name] = node
        builder.refuse(f"Not all of {name} is on shared storage.", "Run `kbfleet workspace move` again.")
    elif node != record.node:
        send(builder, name, node)
    record.left = []


def send(builder: PlanBuilder, workspace: str, node: str) -> None:
    for problem in obstacles(builder, workspace, node):
        builder.refuse(problem.message, problem.hint)
    record = builder.state.workspaces[workspace]
    record.leaving, record.node = record.leaving or record.node, node
    forget_mounts(builder, workspace)


def forget_mounts(builder: PlanBuilder, workspace: str) -> None:
    """Until its agents are connected anew, other changes then leave room for them."""
    for name, agent in builder.state.workspaces[workspace].agents.items():
        if not builder.config.is_stopped(AgentKey.of(workspace, name)):
            agent.mount = ""


def obstacles(builder: PlanBuilder, workspace: str, name: str) -> Iterator[Problem]:
    """List why a node that answers cannot take a workspace, its capacity aside."""
    record, node = builder.state.workspaces[workspace], builder.observed.nodes[name]
    yield from missing_keys(builder, workspace, name)
    if name == record.leaving:
        return  # the way back
    if name not in builder.open_nodes():
        yield drained(name)
    if workspace in node.facts.descriptions or workspace in node.facts.mounted:
        yield Problem(f"{vault_path(workspace)} on {name} is in use.", "Choose another node.")
    for other in node.facts.descriptions.values():
        if other.get("uid") == record.gid and other.get("fleet") != builder.config.name:
            yield Problem(
                f"The fleet {other.get('fleet')} uses the account of {workspace}, {record.gid}, on {name}.",
                "Choose another node.",
            )
    if (pool := node.facts.pools.get(record.backing)) and pool.problem:
        yield pool_problem(name, record.backing, pool)
    vms = (vm for vm in _vms_of(builder, workspace) if is_on_shared_storage(builder, vm))
    for storage in sorted({one for vm in vms for one in vm.storages} - node.storages.keys()):
        yield Problem(f"Node {name} lacks the storage {storage}, which has disks of {workspace}.", "Add it.")


def outdated_keys(builder: PlanBuilder, node: str) -> set[str]:
    """Name the keys that a node has missed, since it was down or not yet added when they were set."""
    nodes = builder.observed.nodes
    own = nodes[node].facts.keys
    return {
        name
        for other in nodes.values()
        for name, changed in other.facts.keys.items()
        if name not in own or own[name] < changed - _SETTING_A_KEY_SECONDS
    }


def missing_keys(builder: PlanBuilder, workspace: str, node: str) -> Iterator[Problem]:
    declared, outdated = builder.config.workspaces.get(workspace), outdated_keys(builder, node)
    known = {*outdated, *builder.observed.nodes[node].facts.keys}
    for service in declared.services if declared else ():
        owner = workspace if key_file_name(service, workspace) in known else ""
        if key_file_name(service, owner) in outdated:
            yield Problem(
                f"Node {node} lacks the key of {service} that {workspace} uses.",
                f"Run `kbfleet secret set {service}{f' --workspace {owner}' * bool(owner)}` again.",
            )


def drained(node: str) -> Problem:
    return Problem(f"Node {node} is drained.", f"Choose another, or run `kbfleet node rejoin {node}` first.")


def plan_moves(builder: PlanBuilder) -> None:
    """Plan the step of each workspace that is leaving a node, and go on from what it will leave."""
    for name in builder.workspaces():
        record = builder.state.workspaces[name]
        if not record.leaving:
            continue
        if AgentKey(builder.request.only).name:
            builder.refuse(
                f"The move of {name} to {record.node} is not finished.", f"Run `kbfleet apply --only {name}`."
            )
        found = _vms_of(builder, name)
        if record.leaving in builder.observed.answering and any(vm.is_stranded for vm in found):
            builder.refuse(
                f"Node {record.leaving} answers again, and may be running the VMs of {name}.",
                f"Power it off, then run `kbfleet node recover {record.leaving}` again.",
            )
        vms = tuple(vm for vm in found if not vm.is_stranded or is_on_shared_storage(builder, vm))
        recorded = {agent.vmid for agent in record.agents.values()}
        builder.lost += [vm for vm in found if vm not in vms and vm.vmid in recorded]
        is_dead = builder.is_fenced(record.leaving)
        verb = "take over from" if is_dead else "stop on"
        details = (f"{verb} {record.leaving}, and start on {record.node} with its vault and its VMs' disks",)
        kinds = (StepKind.NODE, StepKind.ROUTING, StepKind.FILTER, StepKind.NFS_RULE, StepKind.SERVICE_RULES)
        fences = (StepKind.FENCE.of(node) for node in builder.state.nodes if builder.is_fenced(node))
        builder.add(
            StepKind.MOVE.of(name),
            "change",
            details,
            actions.MoveWorkspace(name, vms, is_dead),
            (NETWORK, StepKind.DRAIN.of(record.leaving), *(kind.of(record.node) for kind in kinds), *fences),
            restarts=any(vm.running for vm in vms),
        )
        expected = with_vms_stopped_on(builder.observed, vms, record.node)
        builder.observed = with_vault_down(expected, record.moving_from or name, record.leaving)


def wait_for_moves(builder: PlanBuilder) -> None:
    """Put a move or a conversion before its workspace's other steps, and the templates' before any clone."""
    first = {step.key.name: step.key for step in builder.steps if step.key.kind in _STOPPING}
    templates = [step.key for step in builder.steps if isinstance(step.action, actions.MoveTemplates)]
    for position, step in enumerate(builder.steps):
        if step.key.kind in _OF_A_WORKSPACE and (key := first.get(AgentKey(step.key.name).workspace)):
            step = replace(step, after=(*step.after, key))
        if isinstance(step.action, actions.ProvideVm) and step.action.template_node:
            step = replace(step, after=(*step.after, *templates))
        builder.steps[position] = step


def _vms_of(builder: PlanBuilder, workspace: str) -> list[Vm]:
    observed = builder.observed
    if observed.stranded:
        observed = replace(observed, vms=observed.vms + observed.stranded)
    keys = (AgentKey.of(workspace, name) for name in sorted(builder.state.workspaces[workspace].agents))
    return [vm for key in keys if (vm := observed.vm_of(builder.state, key))]
