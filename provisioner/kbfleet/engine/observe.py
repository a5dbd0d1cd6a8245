"""Reads Proxmox and the nodes into a World. It writes nothing."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.network import sdn_name
from kbfleet.domain.observed import GuestFacts, Node, Observed, Sdn, Storage, UnreadVm, Vm
from kbfleet.domain.property_strings import is_on
from kbfleet.domain.state import State
from kbfleet.engine.cluster_state import ReachableNodes
from kbfleet.engine.connections import Connections, guest_of
from kbfleet.errors import KbfleetError, Problem, ProxmoxError
from kbfleet.proxmox.client import Api
from kbfleet.proxmox.firewall import read_options, read_rules
from kbfleet.proxmox.sdn import is_available, read_sdn
from kbfleet.proxmox.vm_files import stranded_vm
from kbfleet.proxmox.vms import read_vm
from kbfleet.util.concurrency import each, within
from kbfleet.util.text import suggest

T = TypeVar("T")

GUEST_SECONDS = 10


def observe(
    config: FleetConfig,
    connections: Connections,
    reach: ReachableNodes,
    *,
    ask_guests: bool,
    wait_idle: bool,
    workspaces: Collection[str] | None = None,
    node: str = "",
) -> Observed:
    """Read Proxmox and the nodes. With `workspaces`, leave the VMs of all others unread.

    With `wait_idle`, first wait for tasks that an interrupted run left running. `node` is looked at as
    far as can be, even if it is dead or fenced.
    """
    concerned = {
        key: record.vmid
        for key, record in reach.state.agents_and_spares().items()
        if workspaces is None or key.workspace in workspaces
    }
    # A clone's task bears its template's id, and may be under way for whoever has no VM yet.
    ids = [vmid for vmid in concerned.values() if vmid]
    busy_ids = ids if workspaces is not None and len(ids) == len(concerned) else None
    api = connections.api
    version = str(api.get("/version")["version"])
    listed = {entry["node"]: entry for entry in api.get("/nodes")}
    unknown = {
        name: Problem(f"The cluster has no node {name}.", suggest(name, listed))
        for name in config.nodes
        if name not in listed
    }
    online = {name for name, entry in listed.items() if entry.get("status") != "offline"}
    unreachable = dict(reach.unreachable) | {
        name: Problem(f"Node {name} is offline.") for name in config.nodes if name in listed.keys() - online
    }
    # Its storages would hang, and its VMs may be copies of those that run elsewhere.
    fenced = [name for name, record in reach.state.nodes.items() if record.closed == "fenced"]
    for name in config.nodes.keys() & fenced:
        unreachable[name] = Problem(
            f"Node {name} is fenced.", f"Once it is back, run `kbfleet node rejoin {name}`."
        )

    def look(name: str) -> Node | None:
        try:
            if wait_idle and busy_ids != []:
                api.wait_idle(name, busy_ids)
            return _observe_node(config, connections, listed[name], reach.state)
        except ProxmoxError as error:
            if error.status != 595:
                raise
            unreachable[name] = Problem(f"The cluster cannot reach node {name}.")
            return None

    seen = each(look, (name for name in reach.nodes if name in online and name not in fenced))
    read = reach.scope.workspaces
    elsewhere = frozenset(() if read is None else config.workspaces.keys() - read)
    vms, unread = _observe_vms(config, api, online - unreachable.keys(), reach.state, concerned, elsewhere)
    status: list[dict[str, Any]] = _if_allowed(lambda: api.get("/cluster/status"), [])
    missing = set(ids) - {vm.vmid for vm in vms}
    options: dict[str, str] | None = _if_allowed(lambda: read_options(api, "/cluster"), None)
    firewall = options or {}
    observed = Observed(
        version=version,
        quorate=reach.quorate and all(is_on(entry["quorate"]) for entry in status if "quorate" in entry),
        permissions=api.get("/access/permissions"),
        firewall_on=is_on(firewall.get("enable")),
        firewall_seen=options is not None,
        ebtables_on=is_on(firewall.get("ebtables", "1")),
        sdn=Sdn() if config.network.bridge else _if_allowed(lambda: read_sdn(api, sdn_name(config)), Sdn()),
        cluster_addresses=tuple(entry["ip"] for entry in status if entry.get("ip")),
        nodes={name: one for name, one in seen.items() if one},
        unreachable=unreachable,
        unknown_nodes=unknown,
        vms=vms,
        unread=unread,
        unread_workspaces=elsewhere,
        answering=reach.answering | online,
        stranded=_stranded_vms(config, connections, reach, unreachable.keys() & {*fenced, node}),
        returned=_returned(connections, listed[node])
        if node in online.intersection(fenced, reach.nodes)
        else None,
        hidden_ids=frozenset(vmid for vmid, free in each(api.is_free, missing).items() if not free),
        state=reach.state,
    )
    asked = _guests_to_ask(observed, everyone=ask_guests)
    return replace(
        observed, guests=each(lambda key: _ask_guest(connections, observed.state, key), asked, workers=32)
    )


def _if_allowed(read: Callable[[], T], otherwise: T) -> T:
    """A missing privilege is reported once, with all the others, by the checks."""
    try:
        return read()
    except ProxmoxError as error:
        if error.status != 403:
            raise
        return otherwise


def _observe_node(
    config: FleetConfig, connections: Connections, listed: dict[str, Any], state: State
) -> Node:
    api, name = connections.api, listed["node"]
    path = f"/nodes/{name}"
    backings = {"loop", config.storage.vaults, *(record.backing for record in state.workspaces.values())}
    backings |= {workspace.backing for workspace in config.workspaces.values() if workspace.backing}
    storages = {
        storage["storage"]: Storage(
            kind=storage["type"],
            content=frozenset(storage["content"].split(",")),
            shared=is_on(storage.get("shared")),
            free=int(storage.get("avail", 0)),
        )
        for storage in api.get(f"{path}/storage")
        if is_on(storage.get("active", 1))
    }
    bridges = api.get(f"{path}/network", type="any_bridge") if config.network.bridge else []
    return Node(
        name=name,
        facts=connections.machines.node(name).facts(backings),
        memory=int(listed.get("maxmem", 0)),
        memory_used=int(listed.get("mem", 0)),
        storages=storages,
        bridges=frozenset(bridge["iface"] for bridge in bridges),
        rules=_if_allowed(lambda: read_rules(api, path), ()),
        network_ready=bool(config.network.bridge) or is_available(api, name, sdn_name(config)),
        cores=int(listed.get("maxcpu", 0)),
        firewall_options=_if_allowed(lambda: read_options(api, path), {}),
    )


def _returned(connections: Connections, listed: dict[str, Any]) -> Node:
    facts = connections.machines.node(listed["node"]).facts(())
    return Node(listed["node"], facts, 0, 0, {}, frozenset(), (), False, uptime=int(listed.get("uptime", 0)))


def _stranded_vms(
    config: FleetConfig, connections: Connections, reach: ReachableNodes, nodes: Collection[str]
) -> tuple[Vm, ...]:
    entries = connections.api.get("/cluster/resources", type="vm") if nodes else []
    found = []
    for node in sorted(nodes):
        own = {
            int(one["vmid"]): one for one in entries if one["node"] == node and one.get("pool") == config.pool
        }
        for vmid, text in sorted(connections.machines.node(reach.nodes[0]).vm_files(node, own).items()):
            if vm := stranded_vm(text, node, vmid, config.name):
                found.append(replace(vm, ha_managed=bool(own[vmid].get("hastate"))))
    return tuple(found)


def _observe_vms(
    config: FleetConfig,
    api: Api,
    nodes: Collection[str],
    state: State,
    concerned: Collection[AgentKey],
    elsewhere: Collection[str],
) -> tuple[tuple[Vm, ...], dict[int, UnreadVm]]:
    recorded = {record.vmid for record in state.agents_and_spares().values()}
    others = {record.vmid for key, record in state.agents().items() if key not in concerned}
    # Of the cluster's list only the id, node and pool are current; a name may be another VM's.
    entries = {
        int(entry["vmid"]): entry
        for entry in api.get("/cluster/resources", type="vm")
        if entry["type"] == "qemu"
        and entry["node"] in nodes
        and (entry.get("pool") == config.pool or int(entry["vmid"]) in recorded)
    }
    hosts = {entry["node"] for entry in entries.values()}
    live = {
        int(vm["vmid"]): vm
        for listing in each(lambda node: api.get(f"/nodes/{node}/qemu"), hosts).values()
        for vm in listing
    }
    running = {vmid: int(vm.get("maxmem", 0)) for vmid, vm in live.items() if vm["status"] == "running"}
    # The VMs of workspaces whose records were not read are known by their names.
    theirs = {key.vm_name for key in config.agent_keys if key.workspace in elsewhere}
    others |= {vmid for vmid, vm in live.items() if vm.get("name") in theirs}
    # A lost VM's id is given out again, perhaps to a clone that no record names yet.
    names = {key.vm_name for key in concerned}
    others -= {state.agent(key).vmid for key in concerned}
    others -= {vmid for vmid, vm in live.items() if vm.get("name") in names}

    def read(vmid: int) -> Vm | None:
        vm = read_vm(api, entries[vmid]["node"], vmid, config.name, vmid in running)
        return vm and replace(vm, ha_managed=bool(entries[vmid].get("hastate")))

    unread = {
        vmid: UnreadVm(entry["node"], running.get(vmid, 0))
        for vmid, entry in entries.items()
        if vmid in others
    }
    return tuple(filter(None, each(read, sorted(entries.keys() - others)).values())), unread


def _guests_to_ask(observed: Observed, *, everyone: bool) -> list[AgentKey]:
    """Unless all are wanted, only those that the NFS server does not count among its clients."""
    state = observed.state
    return [
        key
        for key, record in state.agents().items()
        if (node := observed.nodes.get(state.node_of(key)))
        and (vm := observed.vm_of(state, key))
        and vm.running
        and not vm.quarantined
        and not is_on(vm.nic.get("link_down"))  # it cannot answer, and the plan raises its link
        and record.host_key
        and (everyone or (record.mount and record.address not in node.facts.nfs_clients))
    ]


def _ask_guest(connections: Connections, state: State, key: AgentKey) -> GuestFacts:
    facts = GuestFacts()

    def ask() -> None:
        nonlocal facts
        facts = guest.facts(state.mount_source(key))
        if facts.mounted:
            guest.probe()
            facts = replace(facts, answers=True)

    with closing(guest_of(connections.machines, state, key)) as guest:
        try:
            within(GUEST_SECONDS * connections.clock.patience, ask)
        except KbfleetError as error:
            return replace(facts, error=error.message)
    return facts
