"""A fleet's nodes: listing them, and taking workspaces from one by whichever way suits each."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypedDict

from kbfleet import changes
from kbfleet.ansible.variables import read_digests
from kbfleet.changes import Change
from kbfleet.config.backings import parse_backing
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state_layout import StateScope
from kbfleet.engine import pipeline
from kbfleet.engine.cluster_state import reach_nodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.events import Event, Progress, Report
from kbfleet.engine.observe import observe
from kbfleet.engine.plan.builder import PlanBuilder
from kbfleet.engine.plan.capacity import Capacity
from kbfleet.engine.plan.requests import Drain, NodeRequest
from kbfleet.engine.plan.steps import Consent, Plan
from kbfleet.engine.revisions import FleetFile
from kbfleet.errors import ApplyError, ConsentError, PreflightError, problems_in
from kbfleet.vaults import Vaults
from kbfleet.workflows import move


class ListedNode(TypedDict):
    name: str
    state: Literal["online", "offline", "drained", "fenced"]
    answers: bool
    memory_left: int | None  # that can still be promised to agents; unknown unless it answers
    workspaces: list[str]


def list_nodes(config: FleetConfig, connections: Connections) -> list[ListedNode]:
    reach = reach_nodes(config, connections.machines)
    observed = observe(config, connections, reach, ask_guests=False, wait_idle=False, workspaces=())
    capacity = Capacity(PlanBuilder(config, observed, read_digests(config), NodeRequest(), reach.state))

    def listed(name: str) -> ListedNode:
        record, is_up = reach.state.nodes.get(name), name in observed.nodes
        return ListedNode(
            name=name,
            state=record.closed if record and record.closed else "online" if is_up else "offline",
            answers=name in observed.answering,
            memory_left=capacity.memory_left(name) if is_up else None,
            workspaces=sorted(one for one, placed in reach.state.workspaces.items() if placed.node == name),
        )

    return [listed(name) for name in sorted(config.nodes)]


def move_on_shared_storage(file: FleetFile, connections: Connections, wanted: move.WantedMove) -> Plan | None:
    """Plan a move that keeps all disks. None if the workspace has to travel in a backup."""
    name, node, _ = wanted
    state = reach_nodes(file.config, connections.machines, StateScope(frozenset([name]))).state
    config, record = file.caught_up(state).config, state.workspaces.get(name)
    if not (record and parse_backing(record.backing).is_shared) or name in state.moves:
        return None
    if name not in config.workspaces or node not in config.nodes:
        return None  # the other way has the words for these
    plan = pipeline.dry_run(file.path, connections, changes.move_whole_workspace(name, node)).plan
    return None if plan.rebuilt else plan


class Draining:
    """One plan for the workspaces on shared storage, then a move through a backup for each of the others."""

    def __init__(self, file: FleetFile, connections: Connections, node: str) -> None:
        self._file, self._connections, self._change = file, connections, Change(Drain(node=node))
        self._own = pipeline.dry_run(file.path, connections, self._change).plan
        state = self._own.state
        self._moves = [
            move.WantedMove(
                name, to, None if name in state.moves else Path(f"{state.workspaces[name].volume}.tar")
            )
            for name, to in sorted(self._own.rebuilt.items())
        ]
        self.plan = _joined([self._own, *(move.preview(file.path, connections, one) for one in self._moves)])

    def carry_out(
        self, vaults: Vaults, allow: Collection[str], reviewed: Plan | None, progress: Progress
    ) -> Report:
        def without_plans(event: Event) -> None:
            if event.plan is None:  # the whole drain's has been shown
                progress(event)

        progress(Event("plan", "planned", plan=self.plan))
        self.plan.vet(allow, reviewed)
        file, connections, own = self._file, self._connections, self._own if reviewed else None
        reports = [
            pipeline.carry_out(file, connections, self._change, allow, own, without_plans, lambda: None)
        ]
        try:
            reports += (
                move.carry_out(file, connections, vaults, one, allow, None, without_plans)
                for one in self._moves
            )
        except (PreflightError, ConsentError) as error:
            raise ApplyError(
                "The drain stopped.", problems_in(error), self._change.request.retry_hint
            ) from error
        return Report(
            tuple(outcome for report in reports for outcome in report.outcomes),
            self.plan.notices,
            tuple(warning for report in reports for warning in report.warnings),
            reports[0].planning_seconds,
            sum(report.seconds for report in reports),
        )


def _joined(plans: list[Plan]) -> Plan:
    """Return one plan of several, to be shown and vetted. Each is made again when its turn comes."""
    consents = {
        consent: " ".join(dict.fromkeys(plan.consents[consent] for plan in plans if consent in plan.consents))
        for consent in Consent
    }
    return replace(
        plans[0],
        steps=tuple({step.key: replace(step, after=()) for plan in plans for step in plan.steps}.values()),
        consents={consent: text for consent, text in consents.items() if text},
        problems=tuple(dict.fromkeys(problem for plan in plans for problem in plan.problems)),
        notices=tuple(dict.fromkeys(notice for plan in plans for notice in plan.notices)),
    )
