"""What agents have used of the gateway, and what it and the proxy have refused them."""

import json
from dataclasses import dataclass
from typing import Any

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.errors import NotFoundError, ProblemsError
from kbfleet.machines.protocols import Machines
from kbfleet.machines.scripts import python_script
from kbfleet.util.concurrency import each
from kbfleet.util.text import suggest
from kbfleet.vaults.times import Moment, to_epoch
from kbvault.text.i18n import day_of


@dataclass(frozen=True)
class ModelTokens:
    """Each token is of one kind, since each kind has its own price."""

    input: int = 0
    cached: int = 0  # read from the provider's cache
    cache_write: int = 0
    output: int = 0  # reasoning included


@dataclass(frozen=True)
class AgentUsage:
    day: str  # in UTC
    agent: str  # workspace/name, as it was called on that day
    tokens: int
    requests: int
    refusals: dict[str, int]  # by the gateway, for each reason
    refused_domains: dict[str, int]  # by the proxy
    models: dict[str, ModelTokens]  # what 0.1.0 counted is only in `tokens`


def read_usage(config: FleetConfig, machines: Machines, workspace: str, since: Moment) -> list[AgentUsage]:
    command = python_script("service_usage", config.name, day_of(to_epoch(since)))
    reach = reach_nodes(config, machines)
    if workspace and workspace not in (known := {*config.workspaces, *reach.state.workspaces}):
        raise NotFoundError(f"There is no workspace {workspace}.", suggest(workspace, known))
    hosts = {record.node for name, record in reach.state.workspaces.items() if workspace in ("", name)}
    if silent := [problem for node, problem in reach.unreachable.items() if node in hosts]:
        raise ProblemsError("The figures would be incomplete:", silent, "Name a workspace on another node.")
    answers = each(lambda node: json.loads(machines.node(node).shell.run(command).stdout), reach.nodes)
    rows = (_usage(row) for answer in answers.values() for row in answer)
    wanted = (row for row in rows if workspace in ("", AgentKey(row.agent).workspace))
    return sorted(wanted, key=lambda row: (row.day, row.agent))


def _usage(row: dict[str, Any]) -> AgentUsage:
    models = {model: ModelTokens(**kinds) for model, kinds in sorted(row.pop("models").items())}
    return AgentUsage(**row, models=models)
