"""Gives new workspaces a node, and new agents an id and an address. An id or an address never changes."""

from collections.abc import Iterator
from dataclasses import astuple
from ipaddress import IPv4Address, IPv4Interface, ip_address
from itertools import chain

from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.domain.network import nfs_address, taken_addresses
from kbfleet.domain.state import AgentRecord, NodeRecord, WorkspaceRecord
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.conversion import plan_conversions
from kbfleet.engine.plan.evacuation import drain, recover
from kbfleet.engine.plan.relocation import direct, drained, missing_keys, plan_moves
from kbfleet.engine.plan.requests import Drain, MoveIn, MoveWhole, Recover
from kbfleet.engine.plan.spares import enrol_spares, take_spare


def assign(builder: PlanBuilder) -> None:
    state = builder.state
    _note_nodes(builder)
    if builder.request.destroys_vms:
        plan_moves(builder)
        _enrol_spares(builder, iter(()))
        return
    has_addresses = state.agents_and_spares() or state.unread.addresses
    if state.subnet not in ("", str(builder.config.network.subnet)) and has_addresses:
        builder.refuse(
            f"The agents have addresses in {state.subnet}, "
            f"and the file says {builder.config.network.subnet}.",
            "Put it back, or run `kbfleet destroy` first: the vaults are kept.",
        )
    state.subnet = str(builder.config.network.subnet)
    addresses = _free_addresses(builder)
    for name in sorted(builder.observed.nodes):
        address = state.nodes[name].builder_address
        if not address or IPv4Address(address) not in builder.config.network.subnet:
            state.nodes[name].builder_address = next(addresses)
    _rename(builder)
    _relocate(builder)
    _place(builder)
    for workspace in builder.workspaces():
        declared = builder.config.workspaces.get(workspace)
        if declared and builder.config.agents_with_programs(workspace):
            state.workspaces[workspace].has_queue = True
        for name in sorted(declared.agents if declared else ()):
            if builder.request.covers(AgentKey.of(workspace, name)):
                _enrol(builder, workspace, name, addresses)
    _enrol_spares(builder, addresses)


def _relocate(builder: PlanBuilder) -> None:
    match request := builder.request:
        case MoveWhole():
            direct(builder, request)
        case Drain():
            drain(builder, request)
        case Recover():
            recover(builder, request)
    plan_moves(builder)
    plan_conversions(builder)


def _enrol_spares(builder: PlanBuilder, addresses: Iterator[str]) -> None:
    if builder.request.covers(SPARES):
        enrol_spares(builder, iter(lambda: _next_id(builder), None), addresses)


def _note_nodes(builder: PlanBuilder) -> None:
    state, subnet = builder.state, builder.config.network.subnet
    for name, node in builder.observed.nodes.items():
        record = state.nodes.setdefault(name, NodeRecord())
        record.nfs_address = nfs_address(builder.config, node.facts)
        record.addresses = sorted(str(IPv4Interface(address).ip) for address in node.facts.addresses)
        # Ids name accounts on the node, so they must not be another fleet's either.
        for other in node.facts.descriptions.values():
            ids = [other.get("uid", 0), *(agent["uid"] for agent in other.get("agents", ()))]
            state.next_id = max(state.next_id, max(ids) + 1)
    known = chain(builder.observed.cluster_addresses, *(record.addresses for record in state.nodes.values()))
    state.node_addresses = sorted(
        {
            str(address)
            for address in map(ip_address, known)
            if address.version == 4 and not address.is_loopback and address not in subnet
        }
    )


def _rename(builder: PlanBuilder) -> None:
    config, state = builder.config, builder.state
    for name, declared in sorted(config.workspaces.items()):
        old = declared.renamed_from
        if old is None or old not in state.workspaces:
            continue
        if name in state.workspaces:
            builder.refuse(
                f"{old} cannot be renamed to {name}, which exists.",
                "Choose another name, or drop `renamed_from`.",
            )
        elif builder.request.only in ("", name) and state.node_of(old) in builder.observed.nodes:
            state.workspaces[name] = record = state.workspaces.pop(old)
            record.moving_from = record.moving_from or old
        elif builder.request.covers(name) or builder.request.covers(old):
            is_reachable = state.node_of(old) in builder.observed.nodes
            builder.refuse(
                f"The rename of {old} to {name} is still to be done.",
                "Run `kbfleet apply` first."
                if is_reachable
                else "Put the old name back until it has a node.",
            )
    gone = sorted(state.workspaces.keys() - config.workspaces.keys())
    new = sorted(config.workspaces.keys() - state.workspaces.keys())
    if gone and new and not builder.request.only:
        builder.refuse(
            f"Workspace {', '.join(gone)} has left the file and {', '.join(new)} is new. Is it a rename?",
            f"If so, add `renamed_from: {gone[0]}`. If not, "
            f"first run `kbfleet apply --only {gone[0]} --allow destroy`.",
        )


def _place(builder: PlanBuilder) -> None:
    state, capacity = builder.state, Capacity(builder)
    for name, declared in sorted(builder.config.workspaces.items()):
        if (
            name in state.workspaces
            or declared.renamed_from in state.workspaces
            or not builder.request.covers(name)
        ):
            continue
        node = declared.node or capacity.roomiest(
            name, builder.open_nodes() or sorted(builder.observed.nodes)
        )
        if node not in builder.observed.nodes:
            continue  # reported with the node
        if node not in builder.open_nodes():
            builder.refuse(*astuple(drained(node)))
        if isinstance(builder.request, MoveIn):
            builder.problems += missing_keys(builder, name, node)
        capacity.count(name, node)
        gid = _next_id(builder)
        backing = declared.backing or builder.config.storage.vaults
        state.workspaces[name] = WorkspaceRecord(
            node=node, gid=gid, backing=backing, volume=f"kb-{name}-{gid}"
        )


def _enrol(builder: PlanBuilder, workspace: str, name: str, addresses: Iterator[str]) -> None:
    key, agents = AgentKey.of(workspace, name), builder.state.workspaces[workspace].agents
    if name not in agents:
        uid = _next_id(builder)
        has_vm = any(vm.mark.agent == key for vm in builder.observed.vms)
        if has_vm or not take_spare(builder, key, uid):
            agents[name] = AgentRecord(uid=uid, address=next(addresses))
    record, vm = agents[name], builder.vm_of(key)
    if vm and vm.vmid != record.vmid:
        agents[name] = AgentRecord(uid=record.uid, address=record.address, vmid=vm.vmid)
    elif not vm and record.vmid in builder.observed.hidden_ids:
        # It may be our VM, moved out of the pool and still holding the address.
        agents[name] = AgentRecord(uid=record.uid, address=next(addresses))
        is_lost = any(lost.vmid == record.vmid for lost in builder.lost)
        fate = "has its disk on a dead node" if is_lost else "is now another VM or outside the pool"
        builder.notices.append(
            f"VM {record.vmid} was {key}, and {fate}. It is left alone, "
            "and the agent gets a new VM with a new address."
        )


def _next_id(builder: PlanBuilder) -> int:
    builder.state.next_id += 1
    return builder.state.next_id - 1


def _free_addresses(builder: PlanBuilder) -> Iterator[str]:
    """In turn round the subnet, so that a freed address is the last to be used again."""
    state, subnet = builder.state, builder.config.network.subnet
    is_taken = taken_addresses(builder.config, state)
    last = IPv4Address(state.last_address or subnet[0])
    start, count = int(last) - int(subnet[0]) if last in subnet else 0, subnet.num_addresses - 2
    for offset in range(count):
        address = str(subnet[1 + (start + offset) % count])
        if not is_taken(address):
            state.last_address = address
            yield address
    builder.refuse(f"{subnet} has no free address left.", "Remove agents first, or use a larger subnet.")
    while True:
        yield str(subnet[0])
