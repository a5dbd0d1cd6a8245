"""Carries out the steps that close a node to workspaces, and open it again."""

from kbfleet.domain.state import NodeRecord
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.plan.actions import FenceNode, RejoinNode
from kbfleet.errors import KbfleetError


def drain_node(context: ApplyContext, node: str) -> None:
    with context.store.change() as state:
        state.nodes.setdefault(node, NodeRecord()).closed = "drained"


def fence_node(context: ApplyContext, action: FenceNode) -> None:
    """Record each address before it is fenced, so that `rejoin` finds them all."""
    machine, record = context.machines.node(action.through), context.state.nodes[action.node]
    # It may reach Ceph over IPv6, or from an address that it got after the last apply.
    vaults = (one for one in context.state.workspaces.values() if one.leaving == action.node and one.size)
    holders = {address for vault in vaults for address in machine.holders(vault)}
    living = {one for name in context.observed.nodes for one in context.state.nodes[name].addresses}
    addresses = sorted({*record.fences, *action.addresses, *(holders - living)}) if action.uses_ceph else []
    if action.uses_ceph and not addresses:
        raise KbfleetError(
            f"No address of {action.node} is known that another node does not have too.",
            "Check that `nodes` gives each node its own `address`.",
        )
    with context.store.change():
        record.closed, record.fences = "fenced", addresses
    for address in addresses:
        machine.fence(address)
    now = machine.facts(()).time
    with context.store.change():
        record.fenced_at = now


def rejoin_node(context: ApplyContext, action: RejoinNode) -> None:
    record = context.state.nodes[action.node]
    for address in record.fences:
        context.machines.node(action.through).unfence(address)
    with context.store.change():
        record.closed, record.fences, record.fenced_at = "", [], 0
