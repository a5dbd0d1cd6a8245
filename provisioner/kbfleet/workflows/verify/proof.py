"""Runs the probes on every running agent, and checks the node's side as well.

A promise has held only if it was shown on every VM that should be running.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

from pydantic import ValidationError

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.firewall import NFS_PORT
from kbfleet.domain.network import unused_addresses
from kbfleet.domain.node_services import GATEWAY, optional_services, services_of_agent
from kbfleet.domain.observed import Observed
from kbfleet.domain.paths import GUEST_VAULT, vault_path
from kbfleet.domain.property_strings import is_on
from kbfleet.domain.state import State
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connections, guest_of
from kbfleet.engine.observe import observe
from kbfleet.errors import KbfleetError
from kbfleet.machines.scripts import python_script
from kbfleet.machines.ssh.targets import private_key_files
from kbfleet.proxmox.token import read_token
from kbfleet.util.concurrency import each
from kbfleet.util.text import printable
from kbfleet.workflows.verify.promises import PROMISES, Findings, ProbeResults
from kbfleet.workflows.verify.services import SERVICE_PROMISES, service_breaches

SAMPLE = 3  # of other vaults and of other agents, for each VM
CONNECT_SECONDS = 2
EXPORTS_PROMISE = "Each vault is exported only to its own firewalled VMs"


@dataclass(frozen=True)
class Verdict:
    name: str
    promise: str
    held: bool
    breaches: tuple[str, ...]
    not_probed: tuple[str, ...] = ()  # the VMs that are off or cut off on purpose, each with the reason


def verify(config: FleetConfig, connections: Connections) -> list[Verdict]:
    observed = observe(
        config, connections, reach_nodes(config, connections.machines), ask_guests=False, wait_idle=False
    )
    state = observed.state
    running = [
        key
        for key in state.agents()
        if (vm := observed.vm_of(state, key)) and vm.running and not vm.quarantined
    ]
    failed, excused = _unprobed(config, observed, running)
    if not (running or failed):
        raise KbfleetError("No agent is running, so there is nothing to verify.", "Run `kbfleet apply`.")
    secrets = [read_token(config.proxmox.token_file).secret.encode()]
    secrets += [file.read_bytes().strip() for file in private_key_files(config)]
    credentials = {hashlib.sha256(secret).hexdigest() for secret in secrets}
    found = each(
        lambda key: _probe(config, connections, state, key, running, credentials),
        running,
        config.limits.parallel,
    )

    def judge(name: str, promise: str, by_agent: Mapping[AgentKey, list[str]]) -> Verdict:
        breaches = [f"{key}: {printable(breach)}" for key, own in by_agent.items() for breach in own]
        return Verdict(name, promise, not (breaches or failed), (*breaches, *failed), excused)

    verdicts = []
    for name, promise in PROMISES.items():
        by_agent = {
            key: [seen] if isinstance(seen, str) else promise.breaches(seen) for key, seen in found.items()
        }
        verdicts.append(judge(name, promise.text, by_agent))
    exposed = _exposed_exports(observed)
    verdicts.append(Verdict("exports", EXPORTS_PROMISE, not exposed, exposed))
    if GATEWAY in optional_services(config, config.workspaces):
        wait = CONNECT_SECONDS * connections.clock.patience
        pairs = service_breaches(config, connections, observed, running, wait)
        for number, (name, text) in enumerate(SERVICE_PROMISES.items()):
            verdicts.append(judge(name, text, {key: both[number] for key, both in pairs.items()}))
    return verdicts


def _unprobed(
    config: FleetConfig, observed: Observed, running: list[AgentKey]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Say why each of the other VMs is not probed: first those that fail the proof, then the rest."""
    state, failed, excused = observed.state, [], []
    agents = state.agents()
    for key in sorted({*agents, *config.agent_keys} - set(running)):
        vm = observed.vm_of(state, key) if key in agents else None
        if key not in agents:
            excused.append(f"{key}: it is not applied yet")
        elif vm is None and (node := state.node_of(key)) not in observed.nodes:
            failed.append(f"{key}: not shown: its node {node} does not answer")
        elif vm and vm.quarantined and vm.running and not is_on(vm.nic.get("link_down")):
            failed.append(f"{key}: not shown: it is in quarantine, but its link is up")
        elif vm and vm.quarantined:
            excused.append(f"{key}: it is in quarantine")
        elif config.is_stopped(key):
            excused.append(f"{key}: it has `power: stopped`")
        else:
            failed.append(f"{key}: not shown: its VM is {'not running' if vm else 'missing'}")
    excused += [f"{key}: it is a spare" for key in state.spare_keys()]
    return tuple(failed), tuple(excused)


def _exposed_exports(observed: Observed) -> tuple[str, ...]:
    state = observed.state
    breaches = [f"not shown on {name}: {cause.message}" for name, cause in observed.unreachable.items()]
    breaches += [] if observed.firewall_on else ["the datacenter firewall is off"]
    breaches += [f"ebtables is off on {node}" for node in observed.nodes_without_arp_filter()]
    for workspace, record in state.workspaces.items():
        guarded = {
            agent.address
            for name, agent in record.agents.items()
            if (vm := observed.vm_of(state, AgentKey.of(workspace, name)))
            and vm.stops_spoofing(agent.address)
        }
        node = observed.nodes.get(record.node)
        clients = node.facts.exported.get(workspace, {}) if node else {}
        breaches += [f"{workspace} is exported to {client}" for client in sorted(clients.keys() - guarded)]
    return tuple(breaches)


def _probe(
    config: FleetConfig,
    connections: Connections,
    state: State,
    key: AgentKey,
    running: list[AgentKey],
    credentials: set[str],
) -> ProbeResults | str:
    workspace, node = key.workspace, state.node_of(key)
    server = state.nodes[node].nfs_address
    ports = sorted({22, 8006, config.nodes[node].port})
    endpoints = {
        f"node {host}:{port}": (host, port) for host in (server, *state.node_addresses[:8]) for port in ports
    }
    own = services_of_agent(config, key)
    for service in set(optional_services(config, config.workspaces)) - set(own):
        endpoints[f"node {service.name} {server}:{service.port}"] = (server, service.port)
    # The agents that follow it, so that together the VMs cover each other.
    others = running[running.index(key) + 1 :] + running[: running.index(key)]
    endpoints |= {f"agent {other}": (state.agent(other).address, 22) for other in others[:SAMPLE]}
    vaults = sorted(
        (name for name, record in state.workspaces.items() if record.node == node and name != workspace),
        key=lambda name: (name < workspace, name),
    )
    *unused, borrowed = unused_addresses(config, state, key)
    wait = CONNECT_SECONDS * connections.clock.patience
    asked = {
        "vault": GUEST_VAULT,
        "server": (server, NFS_PORT),
        "wait": wait,
        "endpoints": endpoints,
        "other_vaults": [f"{server}:{vault_path(name)}" for name in vaults[:SAMPLE]],
        "borrowed": borrowed,
    }
    try:
        with closing(guest_of(connections.machines, state, key)) as guest:
            frames = guest.forged_frames(server, unused, wait)
            answer = guest.shell.run(python_script("probes", json.dumps(asked))).stdout
        return ProbeResults(Findings.model_validate_json(answer), frames, credentials)
    except KbfleetError as error:
        return f"not shown: {error.message}"
    except ValidationError:
        return "not shown: its answer made no sense"
