"""The plan of a workspace's move: what leaves the old node, and what arrives on the new one."""

import shlex
from dataclasses import replace

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.observed import Observed
from kbfleet.domain.state import State
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.requests import MoveOut, MoveStage
from kbfleet.engine.plan.steps import Plan


def move_hint(workspace: str, node: str, backup: str) -> str:
    command = shlex.join(["kbfleet", "workspace", "move", workspace, node, "--backup", backup])
    return f"Run `{command} --allow destroy` to finish the move."


def has_left(state: State, workspace: str, node: str) -> bool:
    """Check whether a workspace that moves to `node` has had its old vault archived."""
    record, move = state.workspaces.get(workspace), state.moves.get(workspace)
    if record is None:
        return True
    return record.volume != move.volume if move and move.sha256 is not None else record.node == node


def without_workspace(observed: Observed, workspace: str) -> Observed:
    """Return the world as it will be once the workspace's VMs are destroyed and its vault is archived."""
    state = observed.state.model_copy(deep=True)
    record = state.workspaces.pop(workspace)
    gone = [observed.vm_of(observed.state, AgentKey.of(workspace, name)) for name in record.agents]
    nodes = dict(observed.nodes)
    if node := nodes.get(record.node):
        facts = replace(
            node.facts,
            descriptions={name: kept for name, kept in node.facts.descriptions.items() if name != workspace},
            mounted={name: space for name, space in node.facts.mounted.items() if name != workspace},
        )
        nodes[record.node] = replace(node, facts=facts)
    return replace(observed, state=state, nodes=nodes, vms=tuple(vm for vm in observed.vms if vm not in gone))


def join_ends(departure: Plan | None, arrival: Plan, state: State, workspace: str) -> Plan:
    """Return one plan of both ends, to be shown and vetted. Each stage is planned again before it runs."""
    if departure is None:
        return arrival
    leaving = [
        replace(step, key=step.key.kind.of(f"{step.key.name} on {state.node_of(workspace)}"), after=())
        for step in departure.steps
    ]
    return replace(
        arrival,
        steps=(*leaving, *arrival.steps),
        consents={**departure.consents, **arrival.consents},
        problems=tuple(dict.fromkeys(departure.problems + arrival.problems)),
        notices=tuple(dict.fromkeys(departure.notices + arrival.notices)),
    )


def check_moves(builder: PlanBuilder) -> None:
    """Refuse a move that would end a quarantine, and any other plan for a workspace that is half moved."""
    request, state = builder.request, builder.state
    if isinstance(request, MoveOut):
        for key in filter(request.covers, state.agents()):
            if (vm := builder.vm_of(key)) and vm.quarantined:
                builder.refuse(
                    f"{key} is in quarantine, and a move would replace its VM with one that is not.",
                    f"First run `kbfleet agent release {key}` or `kbfleet agent remove {key}`.",
                )
    for name, move in list(state.moves.items()):
        if isinstance(request, MoveStage) or not request.covers(name):
            continue
        if name not in builder.config.workspaces:
            del state.moves[name]
        elif move.sha256 is not None:  # else an apply would put agents to work on an empty vault
            builder.refuse(
                f"The move of {name} to {move.node} is not finished.", move_hint(name, move.node, move.backup)
            )
