"""Lists everything that would stop an apply, even when the API or the nodes do not answer."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from kbfleet import changes
from kbfleet.config.backings import parse_backing
from kbfleet.config.schema import FleetConfig
from kbfleet.config.values import GIB, format_size
from kbfleet.domain.guest_settings import model_service
from kbfleet.domain.observed import PoolHealth
from kbfleet.domain.own_bridge import bridge_warnings
from kbfleet.domain.pools import pool_problem
from kbfleet.domain.property_strings import is_on
from kbfleet.engine import pipeline
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connections, Connector
from kbfleet.engine.revisions import FleetFile
from kbfleet.errors import KbfleetError, Problem, ProblemsError, ProxmoxError
from kbfleet.proxmox.firewall import read_options
from kbfleet.util.concurrency import each
from kbwire.programs import PROGRAMS


def diagnose(file: FleetFile, connector: Connector) -> tuple[list[Problem], list[str]]:
    """List what would stop an apply, and what is only worth knowing."""
    config, clock = file.config, connector.clock(file.config)
    problems: list[Problem] = []
    remarks = list(_check_programs(config))

    def ask_proxmox() -> None:
        with closing(connector.api(config, clock)) as api:
            api.get("/version")

    def ask_nodes() -> None:
        with closing(connector.machines(config, clock)) as machines:
            reach_nodes(config, machines)

    def plan() -> None:
        with connector.connect(config) as connections:
            found = pipeline.dry_run(file.path, connections, changes.apply()).plan
            remarks.extend(_check_own_bridge(config, connections) if config.network.bridge else ())
            pools = list(_check_pools(config, connections))
        problems.extend(dict.fromkeys([*found.problems, *pools]))
        remarks.extend(found.notices)
        remarks.extend(
            f"Apply will ask (--allow {consent}): {text}" for consent, text in found.consents.items()
        )

    def attempt(look: Callable[[], None]) -> None:
        try:
            look()
        except KbfleetError as error:
            listed = error.problems if isinstance(error, ProblemsError) else ()
            problems.extend(listed or [Problem(error.message, error.hint)])

    attempt(ask_proxmox)
    attempt(ask_nodes)
    if problems:
        remarks.append("Privileges, storage, network and capacity are checked once these are fixed.")
    else:
        attempt(plan)
    return problems, remarks


def _check_programs(config: FleetConfig) -> Iterator[str]:
    for key in config.agent_keys:
        agent = config.agent(key.workspace, key.name)
        if not (name := agent.installed_program):
            continue
        if agent.memory < (needed := PROGRAMS[name].memory_gib * GIB):
            yield (
                f"{key} has {format_size(agent.memory)} of memory, and {name} needs {format_size(needed)}. "
                "Raise its `memory`."
            )
        if not any(model_service(config, key.workspace, name)):
            apis = " or ".join(PROGRAMS[name].apis)
            yield f"{key} has no model for {name} to call. Add {apis} to its workspace's `services`."


def _check_pools(config: FleetConfig, connections: Connections) -> Iterator[Problem]:
    """A plan asks only a vault's own node, but the vault may have to move to any."""
    reach = reach_nodes(config, connections.machines)
    backings = {config.storage.vaults, *(one.backing or "loop" for one in config.workspaces.values())}
    backings |= {record.backing for record in reach.state.workspaces.values()}
    for backing in sorted(one for one in backings if parse_backing(one).is_shared):
        found = each(partial(_pool_on, connections, backing), reach.nodes)
        yield from (pool_problem(node, backing, pool) for node, pool in found.items() if pool.problem)


def _pool_on(connections: Connections, backing: str, node: str) -> PoolHealth:
    return connections.machines.node(node).pool_health(backing)


def _check_own_bridge(config: FleetConfig, connections: Connections) -> Iterator[str]:
    for node in reach_nodes(config, connections.machines).nodes:
        machine = connections.machines.node(node)
        try:
            nftables = is_on(read_options(connections.api, f"/nodes/{node}").get("nftables"))
        except ProxmoxError:
            continue  # the plan reports an unknown node, and a missing privilege
        yield from bridge_warnings(config, node, machine.facts(()), machine.nat_rules(), nftables)
