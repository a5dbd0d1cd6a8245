"""The files that tell a node's services about a workspace, by their paths in the fleet's folder."""

import json
from collections.abc import Collection, Mapping

from kbfleet.config.schema import FleetConfig
from kbfleet.domain.firewall import NOT_INTERNET
from kbfleet.domain.node_services import GATEWAY, PROXY, TASKS
from kbfleet.domain.paths import services_path
from kbfleet.domain.state import State
from kbfleet.resources import render
from kbwire.records import VERSION
from kbwire.services import GatewayAgent, GatewayWorkspace
from kbwire.tasks.description import QueueDescription


def no_service_files(workspace: str) -> dict[str, str]:
    """An empty text stands for no file."""
    return {f"gateway/{workspace}.json": "", f"proxy/{workspace}.conf": "", f"tasks/{workspace}.json": ""}


def service_files(
    config: FleetConfig,
    state: State,
    workspace: str,
    leaving: Collection[str],
    certificates: Mapping[str, str],
) -> dict[str, str]:
    declared, record = config.workspaces[workspace], state.workspaces[workspace]
    address, files = state.nodes[record.node].nfs_address, no_service_files(workspace)
    agents = tuple(
        GatewayAgent(name, agent.uid, agent.address)
        for name, agent in sorted(record.agents.items())
        if name not in leaving
    )
    if agents and declared.services:
        upstreams = {name: config.upstream(name, certificates.get(name, "")) for name in declared.services}
        limits = (
            declared.budget.tokens_per_day,
            not declared.has_internet,
            declared.budget.workspace_tokens_per_day,
        )
        files[f"gateway/{workspace}.json"] = GatewayWorkspace(
            workspace, record.volume, agents, upstreams, *limits
        ).to_json()
        files["gateway.json"] = json.dumps({"version": VERSION, "address": address, "port": GATEWAY.port})
    if agents and declared.domains:
        patterns = [domain_pattern(name) for name in declared.domains]
        files[f"proxy/{workspace}.conf"] = render(
            "host/proxy-workspace.conf.j2",
            workspace=workspace,
            id=record.gid,
            agents=agents,
            patterns=patterns,
        )
        files["proxy.conf"] = render(
            "host/proxy.conf.j2",
            listen=f"{address}:{PROXY.port}",
            closed=NOT_INTERNET,
            nodes=state.node_addresses,
            nameservers=config.network.nameservers,
            folder=services_path(config.name),
        )
    return files


def queue_files(
    config: FleetConfig, state: State, workspace: str, leaving: Collection[str], *, is_open: bool
) -> dict[str, str]:
    declared, record = config.workspaces[workspace], state.workspaces[workspace]
    if not record.has_queue:
        return {}
    programs = config.agents_with_programs(workspace)
    agents = tuple(
        GatewayAgent(name, agent.uid, agent.address)
        for name, agent in sorted(record.agents.items())
        if name in programs and name not in leaving
    )
    schedules = {name: one.task() for name, one in declared.schedules.items() if is_open}
    description = QueueDescription(
        workspace,
        record.volume,
        declared.task_storage,
        programs,
        agents,
        bool(declared.services),
        is_open,
        schedules,
    )
    place = {"version": VERSION, "address": state.nodes[record.node].nfs_address, "port": TASKS.port}
    return {f"tasks/{workspace}.json": description.to_json(), "tasks.json": json.dumps(place)}


def domain_pattern(name: str) -> str:
    """Write a name as a regular expression. Squid's own wildcard would also open the bare domain."""
    return "^" + name.replace(".", r"\.").replace(r"*\.", r"([a-z0-9_-]+\.)+") + r"\.?$"
