"""Gives new workspaces a node, and new agents an id and an address. What was given never changes."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Interface, ip_address
from itertools import chain

from kbfleet.domain.network import gateway, nfs_address
from kbfleet.domain.state import AgentRecord, NodeRecord, WorkspaceRecord
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.draft import Draft


def assign(draft: Draft) -> None:
    state = draft.state
    _note_nodes(draft)
    if draft.intent.destroy:
        return
    if state.subnet not in ("", str(draft.config.network.subnet)) and state.agents():
        draft.refuse(
            f"The agents have addresses in {state.subnet}, and the file says {draft.config.network.subnet}.",
            "Put it back, or run `kbfleet destroy` first: the vaults are kept.",
        )
    state.subnet = str(draft.config.network.subnet)
    addresses = _free_addresses(draft)
    for name in sorted(draft.world.nodes):
        builder = state.nodes[name].builder_address
        if not builder or IPv4Address(builder) not in draft.config.network.subnet:
            state.nodes[name].builder_address = next(addresses)
    _rename(draft)
    _place(draft)
    for workspace in draft.workspaces():
        declared = draft.config.workspaces.get(workspace)
        for name in sorted(declared.agents if declared else ()):
            if draft.intent.covers(f"{workspace}/{name}"):
                _enrol(draft, workspace, name, addresses)


def _note_nodes(draft: Draft) -> None:
    state, subnet = draft.state, draft.config.network.subnet
    for name, node in draft.world.nodes.items():
        record = state.nodes.setdefault(name, NodeRecord())
        record.nfs_address = nfs_address(draft.config, node.host)
        record.addresses = sorted(str(IPv4Interface(address).ip) for address in node.host.addresses)
        # Ids name accounts on the node, so they must not be another fleet's either.
        for other in node.host.descriptions.values():
            ids = [other.get("uid", 0), *(agent["uid"] for agent in other.get("agents", ()))]
            state.next_id = max(state.next_id, max(ids) + 1)
    known = chain(draft.world.cluster_addresses, *(record.addresses for record in state.nodes.values()))
    state.node_addresses = sorted(
        {
            str(address)
            for address in map(ip_address, known)
            if address.version == 4 and not address.is_loopback and address not in subnet
        }
    )


def _rename(draft: Draft) -> None:
    config, state = draft.config, draft.state
    for name, declared in sorted(config.workspaces.items()):
        old = declared.renamed_from
        if old is None or old not in state.workspaces:
            continue
        if name in state.workspaces:
            draft.refuse(
                f"{old} cannot be renamed to {name}, which exists.",
                "Choose another name, or drop `renamed_from`.",
            )
        elif draft.intent.only in ("", name) and state.node_of(old) in draft.world.nodes:
            state.workspaces[name] = record = state.workspaces.pop(old)
            record.moving_from = record.moving_from or old
        elif draft.intent.covers(name) or draft.intent.covers(old):
            draft.refuse(f"The rename of {old} to {name} is still to be done.", "Run `kbfleet apply` first.")
    gone = sorted(state.workspaces.keys() - config.workspaces.keys())
    new = sorted(config.workspaces.keys() - state.workspaces.keys())
    if gone and new and not draft.intent.only:
        draft.refuse(
            f"Workspace {', '.join(gone)} has left the file and {', '.join(new)} is new. Is it a rename?",
            f"If so, add `renamed_from: {gone[0]}`. If not, first run `kbfleet apply --only {gone[0]}`.",
        )


def _place(draft: Draft) -> None:
    state, capacity = draft.state, Capacity(draft)
    for name, declared in sorted(draft.config.workspaces.items()):
        if (
            name in state.workspaces
            or declared.renamed_from in state.workspaces
            or not draft.intent.covers(name)
        ):
            continue
        node = declared.node or capacity.roomiest(name)
        if node not in draft.world.nodes:
            continue  # reported with the node
        capacity.count(name, node)
        gid = _next_id(draft)
        backing = declared.backing or draft.config.storage.vaults
        state.workspaces[name] = WorkspaceRecord(
            node=node, gid=gid, backing=backing, volume=f"kb-{name}-{gid}"
        )


def _enrol(draft: Draft, workspace: str, name: str, addresses: Iterator[str]) -> None:
    key, agents = f"{workspace}/{name}", draft.state.workspaces[workspace].agents
    if name not in agents:
        agents[name] = AgentRecord(uid=_next_id(draft), address=next(addresses))
    record, vm = agents[name], draft.world.vm_of(draft.state, key)
    if vm and vm.vmid != record.vmid:
        agents[name] = AgentRecord(uid=record.uid, address=record.address, vmid=vm.vmid)
    elif not vm and record.vmid in draft.world.hidden_ids:
        # It may be our VM, moved out of the pool and still holding the address.
        agents[name] = AgentRecord(uid=record.uid, address=next(addresses))
        draft.notices.append(
            f"VM {record.vmid} was {key}, and is now another VM or outside the pool. It is left alone, "
            "and the agent gets a new VM with a new address."
        )


def _next_id(draft: Draft) -> int:
    draft.state.next_id += 1
    return draft.state.next_id - 1


def _free_addresses(draft: Draft) -> Iterator[str]:
    """In turn round the subnet, so that a freed address is the last to be used again."""
    state, subnet = draft.state, draft.config.network.subnet
    taken = {gateway(draft.config), *map(str, draft.config.network.nameservers)}
    taken |= {record.address for record in state.agents().values()}
    for node in state.nodes.values():
        taken |= {node.builder_address, *node.addresses}
    last = IPv4Address(state.last_address or subnet[0])
    start, count = int(last) - int(subnet[0]) if last in subnet else 0, subnet.num_addresses - 2
    for offset in range(count):
        address = str(subnet[1 + (start + offset) % count])
        if address not in taken:
            state.last_address = address
            yield address
    draft.refuse(f"{subnet} has no free address left.", "Remove agents first, or use a larger subnet.")
    while True:
        yield str(subnet[0])
