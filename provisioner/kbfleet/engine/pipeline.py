"""Observe, plan, apply."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from kbfleet.changes import Change
from kbfleet.config.agent_key import SPARES, AgentKey
from kbfleet.config.diff import shown_edit
from kbfleet.config.file import write_fleet_text
from kbfleet.config.literal_keys import replaces_keys
from kbfleet.config.role_variables import required_environment
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.digests import Digests
from kbfleet.domain.observed import Observed
from kbfleet.domain.privileges import pool_name_problem
from kbfleet.domain.state_layout import StateScope
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.exports import withdraw_before_refusing
from kbfleet.engine.apply.perform import perform
from kbfleet.engine.apply.scheduler import Tracker, run_steps
from kbfleet.engine.claims import step_locks, workspace_locks
from kbfleet.engine.cluster_state import ClusterState, ReachableNodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.draft import Draft
from kbfleet.engine.events import Event, Progress, Report
from kbfleet.engine.half_destroyed import half_destroyed_vms
from kbfleet.engine.observe import observe
from kbfleet.engine.plan.actions import BuildTemplate, ConnectAgent, SetUpNode
from kbfleet.engine.plan.losses import listed
from kbfleet.engine.plan.planner import make_plan
from kbfleet.engine.plan.requests import Apply, Erase, NodeRequest, PurgeArchives, Request
from kbfleet.engine.plan.steps import Consent, Plan, Step
from kbfleet.engine.revisions import FleetFile, remember
from kbfleet.engine.running_tasks import ask_to_interrupt, require_no_task
from kbfleet.engine.session import EVERYTHING, PLATFORM, FleetSession, open_session
from kbfleet.errors import ApplyError, NotFoundError, Problem
from kbfleet.util.text import suggest


@dataclass(frozen=True)
class DryRun:
    plan: Plan
    edit: tuple[str, ...]  # the lines of a diff of the fleet file, with keys and passwords hidden
    changed: bool  # whether carrying it out would change anything

    def to_dict(self) -> dict[str, Any]:
        return {"changed": self.changed, "edit": list(self.edit), **self.plan.to_dict()}


def dry_run(path: Path, connections: Connections, change: Change) -> DryRun:
    known = FleetFile.read(path)
    draft = Draft.read(ClusterState(known.config, connections.machines), known, change)
    reach, before, file = draft.reach, draft.before, draft.file
    observed = observe_for(file.config, connections, reach, change.request, wait_idle=False)
    plan = plan_for(file.config, connections, observed, change.request, draft.digests)
    edit = tuple(shown_edit(before.text, file.text, str(path)))
    changed = bool(plan.steps or edit) or replaces_keys(reach.state.fleet_file, file.text)
    return DryRun(_with_notices(plan, draft), edit, changed)


def _with_notices(plan: Plan, draft: Draft) -> Plan:
    """Add what the operator should know about this copy of the fleet file."""
    file, own, change, notices = draft.file, draft.on_disk, draft.change, list(plan.notices)
    # With the same revision, a copy that has missed an edit by hand looks just like one that undoes it.
    if file.text != own.text and own.is_earlier(plan.state) and not own.is_behind(plan.state):
        notices.append(
            f"{file.path} matches an earlier fleet file, so the edits that were applied since then count. "
            "If you meant to undo one, undo it in the current file and run `kbfleet apply`."
        )
    # An edit makes this copy the one that the nodes keep, and that the other copies must pull.
    if change.edit and (absent := [one for one in file.lacks(plan.state) if not change.request.covers(one)]):
        notices.append(
            f"{file.path} lacks {listed(absent)}, which the fleet has. They are left as they are. "
            "If someone added them to another copy, add them to this one too."
        )
    return replace(plan, notices=tuple(notices))


def observe_for(
    config: FleetConfig, connections: Connections, reach: ReachableNodes, request: Request, *, wait_idle: bool
) -> Observed:
    """Observe what a request concerns."""
    if isinstance(request, NodeRequest):
        if request.node not in config.nodes:
            raise NotFoundError(f"The fleet has no node {request.node}.", suggest(request.node, config.nodes))
        concerned = {AgentKey(name).workspace for name in request.within(reach.state).names}
        return observe(
            config,
            connections,
            reach,
            ask_guests=False,
            wait_idle=wait_idle,
            workspaces=concerned,
            node=request.node,
        )
    known = {*config.workspaces, *config.agent_keys, *reach.state.workspaces, *reach.state.agents()}
    if isinstance(request, Erase | PurgeArchives):
        known |= {archive.workspace for archive in reach.state.archives}
    if request.only and request.only not in {*known, *reach.state.moves, SPARES}:
        raise NotFoundError(f"There is no workspace or agent {request.only}.", suggest(request.only, known))
    return observe(
        config,
        connections,
        reach,
        ask_guests=isinstance(request, Apply) and request.deep,
        wait_idle=wait_idle,
        workspaces=workspace_locks(config, reach.state, request.only) if request.is_narrow else None,
    )


def plan_for(
    config: FleetConfig, connections: Connections, observed: Observed, request: Request, digests: Digests
) -> Plan:
    """Make the plan, and add the problems that the planner cannot see."""
    plan = make_plan(config, observed, digests, request)
    problems = [*config.literal_keys, *_unset_variables(config, plan)]
    problems += half_destroyed_vms(config, connections.api, observed, request.within(observed.state))
    if not request.destroys_vms and connections.machines.own_keys().isdisjoint(config.ssh.operators.values()):
        problems.append(
            Problem("Your SSH key is not among `ssh.operators`.", "Add it, or the VMs will not let you in.")
        )
    refusal = pool_name_problem(observed.major_version, config.pool)
    # A pool that was made before an upgrade to 9 keeps working.
    if refusal and config.pool not in (pool["poolid"] for pool in connections.api.get("/pools")):
        problems.append(Problem(refusal))
    return ask_to_interrupt(replace(plan, problems=(*plan.problems, *problems)), connections.machines)


def _unset_variables(config: FleetConfig, plan: Plan) -> Iterator[Problem]:
    """Only where roles are about to run, so that other changes need none of these variables."""
    needed: dict[str, str] = {}
    for step in plan.steps:
        if isinstance(action := step.action, BuildTemplate):
            needed |= dict.fromkeys(required_environment(config.template.vars), "the template")
        elif isinstance(action, SetUpNode):
            needed |= dict.fromkeys(required_environment(config.nodes[action.node].vars), action.node)
        elif isinstance(action, ConnectAgent) and (action.all_roles or action.own_roles):
            variables = config.template.vars | config.agent(action.agent.workspace, action.agent.name).vars
            needed |= dict.fromkeys(required_environment(variables), action.agent)
    for name, user in needed.items():
        if not os.environ.get(name):
            yield Problem(
                f"The `vars` of {user} look up {name}, which is unset or empty here.",
                "Set it, or give the lookup a default. An API key is safer with `kbfleet secret set`.",
            )


def carry_out(
    file: FleetFile,
    connections: Connections,
    change: Change,
    allow: Collection[str],
    reviewed: Plan | None,
    progress: Progress,
    replace_spares: Callable[[], None],
) -> Report:
    with ExitStack() as afterwards, open_session(file.config, connections, progress) as session:
        on_spares_short = partial(afterwards.callback, replace_spares)
        return carry_out_in(session, file, change, allow, progress, reviewed, on_spares_short)


def carry_out_in(
    session: FleetSession,
    file: FleetFile,
    change: Change,
    allow: Collection[str],
    progress: Progress,
    reviewed: Plan | None = None,
    on_spares_short: Callable[[], object] = lambda: None,
) -> Report:
    """Carry out one change. The locks that the session held before, it still holds afterwards."""
    connections, request = session.connections, change.request
    held = {EVERYTHING}
    if request.only and not isinstance(request, NodeRequest):
        held = locks_of(session, file.config, request.only)
    session.acquire(held)
    while True:
        draft = Draft.read(session.cluster, file, change)
        observed = observe_for(draft.file.config, connections, draft.reach, request, wait_idle=True)
        with session.transaction():
            # Other workspaces may have changed meanwhile, and taken ids, addresses and a revision.
            draft = draft.read_again(session.cluster)
            observed, file = replace(observed, state=draft.reach.state), draft.file
            plan = plan_for(file.config, connections, observed, request, draft.digests)
            plan = _with_notices(plan, draft)
            locks = {step.key: step_locks(file.config, plan.state, request, step) for step in plan.steps}
            if held & {EVERYTHING, PLATFORM} or {PLATFORM} not in locks.values():
                planning = time.monotonic() - session.began
                progress(Event("plan", "planned", seconds=planning, plan=plan))
                withdraw_before_refusing(plan, connections.machines)
                plan.vet(allow, reviewed)
                if _leaves_spares_short(file.config, plan, request):
                    on_spares_short()
                if not (plan.steps or change.edit or replaces_keys(observed.state.fleet_file, file.text)):
                    if session.cluster.is_migrating and draft.reach.quorate:
                        session.cluster.commit(draft.reach, draft.reach.state)
                    return Report(notices=plan.notices, planning_seconds=planning, seconds=planning)
                _record(session, draft, plan)
                break
        # Whoever has the platform may be building just what is missing, so look again afterwards.
        session.acquire([PLATFORM])
        held.add(PLATFORM)
        for node in observed.nodes:
            connections.api.wait_idle(node)
    # From here each step holds its own locks, so that a workspace is free as soon as it is done.
    session.acquire([name for names in locks.values() for name in names])
    session.release(held)
    context = ApplyContext(file.config, session, plan.observed, draft.digests, plan)
    report = _execute(
        context, plan, allow, progress, request.retry_hint, lambda step: session.release(locks[step.key])
    )
    return replace(report, planning_seconds=planning, seconds=time.monotonic() - session.began)


def locks_of(session: FleetSession, config: FleetConfig, name: str) -> set[str]:
    """Name the locks of a workspace, or of an agent's."""
    return workspace_locks(config, session.read(StateScope.records_of(AgentKey(name).workspace)).state, name)


def _leaves_spares_short(config: FleetConfig, plan: Plan, request: Request) -> bool:
    """Also true of the retry of a sign-up that took a spare and died."""
    record = plan.state.workspaces.get(AgentKey(request.only).workspace)
    if record is None or not isinstance(request, Apply):
        return False
    return sum(spare.node == record.node for spare in plan.state.spares.values()) < config.spares


def _record(session: FleetSession, draft: Draft, plan: Plan) -> None:
    """Write the file, and put the plan's ids and addresses on disk before any is used."""
    change, file = draft.change, draft.file
    draft.reach.require_quorum()
    # An old copy must not become the one that `pull` fetches just by restarting an agent.
    is_current = (
        change.edit
        or (isinstance(change.request, Apply) and not change.request.only)
        or Consent.DESTROY in plan.consents
        or not file.lacks(plan.state)
    )
    if change.edit:
        write_fleet_text(file.path, file.text)
    if is_current:
        remember(plan.state, draft.before, file)
    session.cluster.commit(draft.reach, plan.state)


def _execute(
    context: ApplyContext,
    plan: Plan,
    allow: Collection[str],
    progress: Progress,
    hint: str,
    on_end: Callable[[Step], None],
) -> Report:
    """Run the plan's steps. Raises ApplyError, with `hint`, if any fails."""

    def run(step: Step, track: Tracker) -> None:
        if Consent.INTERRUPT_TASKS not in allow:
            require_no_task(step, context.state, context.machines)
        perform(context, step.action, track)

    outcomes = run_steps(plan.steps, run, context.clock, progress, on_end)
    if failed := [outcome for outcome in outcomes if outcome.result == "failed"]:
        skipped = [outcome.subject for outcome in outcomes if outcome.result == "skipped"]
        problems = [Problem(f"{outcome.subject}: {outcome.message}", outcome.hint) for outcome in failed]
        problems += [Problem(f"Not tried as a result: {', '.join(skipped)}.")] if skipped else []
        raise ApplyError(f"{len(failed)} of {len(outcomes)} steps failed.", problems, hint)
    return Report(outcomes, plan.notices, tuple(context.warnings))
