"""Reads the health of a fleet."""

from typing import Any

from kbfleet.ansible.variables import read_digests
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.digests import Digests
from kbfleet.domain.node_services import TASKS
from kbfleet.domain.observed import GuestFacts, NodeFacts, Observed, Space
from kbfleet.engine import pipeline
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.plan.agents import failure_notice
from kbfleet.engine.plan.requests import Apply
from kbfleet.engine.revisions import FleetFile
from kbfleet.status import AgentStatus, BackupStatus, Power, Status, WorkspaceStatus
from kbfleet.util.concurrency import each
from kbfleet.util.text import printable
from kbwire.tasks.messages import QueueFigures

KEEPER_SILENCE_SECONDS = 30


def read_status(file: FleetFile, connections: Connections) -> Status:
    reach = reach_nodes(file.config, connections.machines)
    notices = []
    if file.is_behind(reach.state):
        notices.append(
            f"{file.path} is out of date, so drift is measured from the current file: `kbfleet pull`."
        )
        file = file.with_text(reach.state.fleet_file)
    digests = read_digests(file.config)
    observed = pipeline.observe_for(file.config, connections, reach, Apply(deep=True), wait_idle=False)
    plan = pipeline.plan_for(file.config, connections, observed, Apply(deep=True), digests)
    applying = printable(max((node.facts.lock_holder for node in observed.nodes.values()), default=""))
    # Replacing a spare is routine.
    steps = [step for step in plan.steps if not (applying and AgentKey(step.key.name).is_spare)]
    failures = {failure_notice(key, inside) for key, inside in observed.guests.items()}
    serving = [
        name
        for name, node in observed.nodes.items()
        # The task service waits for as long as Ceph does.
        if TASKS.name in node.facts.running_services and not _stalled_on(observed, name)
    ]
    figures = each(lambda node: connections.machines.node(node).queue_figures(), serving)
    queues = {name: one for found in figures.values() for name, one in found.items()}
    return Status(
        fleet=file.config.name,
        version=digests.guest_package,
        workspaces=tuple(
            _workspace(file.config, observed, name, digests, queues.get(name))
            for name in sorted(observed.state.workspaces)
        ),
        drift=tuple(f"{step.subject}: {', '.join(step.details)}" for step in steps),
        problems=tuple(map(str, plan.problems)),
        # Each agent's own line has its error.
        notices=(*notices, *(notice for notice in plan.notices if notice not in failures)),
        applying=applying,
    )


def _workspace(
    config: FleetConfig, observed: Observed, name: str, digests: Digests, queue: QueueFigures | None
) -> WorkspaceStatus:
    record = observed.state.workspaces[name]
    reachable = record.node in observed.nodes
    facts = observed.nodes[record.node].facts if reachable else NodeFacts()
    space, report = facts.mounted.get(name, Space(0, 0)), facts.keeper_reports.get(name, {})
    backup = None if config.backup == "none" else report.get("backup") or {}
    silence = facts.time - report.get("updated", 0)
    warnings = list(report.get("warnings", ()))
    stalled = _stalled_on(observed, record.node)
    if name in stalled:
        warnings.append(f"It is stalled, and waits for {record.backing}. See `ceph -s` on a node.")
    elif queue is None and stalled and f"tasks/{name}.json" in facts.service_files:
        warnings.append(f"Its queue may wait for {', '.join(stalled)}, whose storage is stalled.")
    elif queue is None and f"tasks/{name}.json" in facts.service_files:
        warnings.append(
            f"Its queue does not answer. Read `journalctl -u kb-tasks@{config.name}` on the node."
        )
    return WorkspaceStatus(
        name=name,
        node=record.node,
        reachable=reachable,
        mounted=name in facts.mounted,
        keeper=name in facts.keepers and silence < KEEPER_SILENCE_SECONDS,
        size=space.size,
        free=space.free,
        warnings=tuple(printable(str(warning)) for warning in warnings),
        queue=queue,
        deleted_notes=int(report.get("deletions", {}).get("missing", 0)),
        new_in_quarantine=int(report.get("quarantine", {}).get("new", 0)),
        backup_failed=bool(backup and backup.get("error")),
        backup=None if backup is None else _backup(backup, facts.time),
        agents=tuple(
            _agent(config, observed, AgentKey.of(name, agent), digests, reachable)
            for agent in sorted(record.agents)
        ),
    )


def _stalled_on(observed: Observed, node: str) -> list[str]:
    facts = observed.nodes[node].facts if node in observed.nodes else NodeFacts()
    return [
        name
        for name, record in sorted(observed.state.workspaces.items())
        if record.node == node and name in facts.mounted and record.backing in facts.pools
        if name in facts.stalled or facts.pools[record.backing].problem
    ]


def _backup(report: dict[str, Any], now: float) -> BackupStatus:
    empty, succeeded = bool(report.get("empty")), report.get("succeeded")
    return BackupStatus(
        place=printable(str(report.get("place", ""))),
        age=max(0, int(now - succeeded)) if succeeded and not empty else None,
        outlives_node=bool(report.get("outlives_node")),
        vault_was_empty=empty,
        passed_over=printable(str(report.get("passed_over", ""))),
    )


def _agent(
    config: FleetConfig, observed: Observed, key: AgentKey, digests: Digests, reachable: bool
) -> AgentStatus:
    record, vm = observed.state.agent(key), observed.vm_of(observed.state, key)
    inside = observed.guests.get(key, GuestFacts())
    power: Power = "missing" if reachable else "unknown"
    if vm:
        power = "quarantined" if vm.quarantined else "running" if vm.running else "stopped"
    node, declared = observed.nodes.get(observed.state.node_of(key)), config.workspaces.get(key.workspace)
    tokens = node.facts.tokens_today.get(str(record.uid), 0) if node else 0
    budget = declared.budget.tokens_per_day if declared and declared.services else None
    shared = declared.budget.workspace_tokens_per_day if declared and declared.services else None
    workspace = observed.state.workspaces[key.workspace]
    uids = (*(agent.uid for agent in workspace.agents.values()), *workspace.former_agents)
    together = sum(node.facts.tokens_today.get(str(uid), 0) for uid in uids) if node else 0
    return AgentStatus(
        name=key.name,
        vmid=vm.vmid if vm else record.vmid,
        address=record.address,
        power=power,
        mounted=inside.mounted,
        mcp=inside.answers,
        version=inside.package,
        current_template=bool(vm and digests.is_current(vm.mark.template)),
        error=inside.error,
        wanted_power="stopped" if config.is_stopped(key) else "running",
        tokens_today=tokens,
        budget_spent=(budget is not None and tokens >= budget) or (shared is not None and together >= shared),
    )
