"""Cutting an agent off at once, and letting it back."""

from concurrent.futures import ThreadPoolExecutor

from kbfleet.changes import find_agent
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.exports import clients_in, without_client
from kbfleet.domain.observed import Vm
from kbfleet.domain.state import State
from kbfleet.domain.state_layout import StateScope
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.events import Event, Progress
from kbfleet.engine.session import open_session
from kbfleet.errors import KbfleetError
from kbfleet.proxmox import quarantine
from kbfleet.proxmox.vms import Vms


def cut_off(config: FleetConfig, connections: Connections, name: str, progress: Progress) -> str:
    """Quarantine an agent at once, then again under its workspace's lock, in case an apply undid it."""
    state = reach_nodes(config, connections.machines).state
    key = find_agent(name, state.agents())
    _sever(config, connections, state, key)
    progress(Event(f"agent {key}", "done", "link down and export withdrawn"))
    with open_session(config, connections, progress) as session:
        session.acquire([key.workspace])
        if key in (state := session.read(StateScope.records_of(key.workspace)).state).agents():
            _sever(config, connections, state, key)
            connections.machines.node(state.node_of(key)).show_condition(key, "quarantined")
    return key


def lift(config: FleetConfig, connections: Connections, name: str) -> None:
    state = reach_nodes(config, connections.machines).state
    key = find_agent(name, state.agents())
    quarantine.lift(connections.api, *_find_vm(config, connections, state, key))


def _sever(config: FleetConfig, connections: Connections, state: State, key: AgentKey) -> None:
    workspace, machine = key.workspace, connections.machines.node(state.node_of(key))

    def withdraw() -> None:
        text = without_client(machine.read_export(workspace), state.agent(key).address)
        machine.export(workspace, text, clients_in(text).keys())

    # Neither waits for the other: Proxmox may be silent, or have the VM locked for a backup.
    with ThreadPoolExecutor(1) as pool:
        withdrawal = pool.submit(withdraw)
        quarantine.cut_off(connections.api, *_find_vm(config, connections, state, key))
        withdrawal.result()


def _find_vm(config: FleetConfig, connections: Connections, state: State, key: AgentKey) -> tuple[Vms, Vm]:
    vms = Vms(connections.api, config.name, connections.clock.patience, lambda _: None)
    record = state.agent(key)
    listed = connections.api.get("/cluster/resources", type="vm")
    nodes = {int(entry["vmid"]): entry["node"] for entry in listed}
    vm = vms.read(nodes[record.vmid], record.vmid) if record.vmid in nodes else None
    if vm is None or not (vm.mark.agent == key or (record.was_spare and vm.mark.agent.is_spare)):
        raise KbfleetError(f"{key} has no VM.", "See `kbfleet status`.")
    return vms, vm
