"""Observe, plan, apply."""

import os
import time
from collections.abc import Collection, Iterator
from dataclasses import replace

from kbfleet.ansible.variables import Digests
from kbfleet.changes import Change
from kbfleet.config.edit import write_fleet_text
from kbfleet.config.role_variables import required_environment
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.observed import Observed
from kbfleet.domain.privileges import pool_name_problem
from kbfleet.engine.apply.context import ApplyContext
from kbfleet.engine.apply.perform import perform
from kbfleet.engine.apply.scheduler import run_steps
from kbfleet.engine.connections import Connections, ReachableNodes, reach_nodes
from kbfleet.engine.events import Event, Progress, Report
from kbfleet.engine.observe import observe
from kbfleet.engine.plan.actions import BuildTemplate, ConnectAgent
from kbfleet.engine.plan.planner import make_plan
from kbfleet.engine.plan.requests import Apply, Erase, PurgeArchives, Request
from kbfleet.engine.plan.steps import Consent, Plan
from kbfleet.engine.revisions import FleetFile, guard_older_copy, remember, revised
from kbfleet.errors import UNCHANGED, ApplyError, ConsentError, NotFoundError, PreflightError, Problem
from kbfleet.util.text import suggest


def preview(file: FleetFile, connections: Connections, change: Change) -> Plan:
    reach = reach_nodes(file.config, connections.machines)
    config = revised(file, reach.state, change).config
    plan = observe_and_plan(config, connections, reach, change.intent, Digests(config), wait_idle=False)[1]
    return guard_older_copy(plan, file, reach.state, change)


def observe_and_plan(
    config: FleetConfig,
    connections: Connections,
    reach: ReachableNodes,
    request: Request,
    digests: Digests,
    *,
    wait_idle: bool,
) -> tuple[Observed, Plan]:
    known = {*config.workspaces, *config.agent_keys, *reach.state.workspaces, *reach.state.agents()}
    if isinstance(request, Erase | PurgeArchives):
        known |= {archive.workspace for archive in reach.state.archives}
    if request.only and request.only not in {*known, *reach.state.moves}:
        raise NotFoundError(f"There is no workspace or agent {request.only}.", suggest(request.only, known))
    observed = observe(
        config,
        connections,
        reach,
        ask_guests=isinstance(request, Apply) and request.deep,
        wait_idle=wait_idle,
    )
    return observed, plan_for(config, connections, observed, request, digests)


def plan_for(
    config: FleetConfig, connections: Connections, observed: Observed, request: Request, digests: Digests
) -> Plan:
    """Make the plan, and add the problems that the planner cannot see."""
    plan = make_plan(config, observed, digests, request)
    problems = list(_unset_variables(config, plan))
    if not request.destroys_vms and connections.machines.own_keys().isdisjoint(config.ssh.operators.values()):
        problems.append(
            Problem("Your SSH key is not among `ssh.operators`.", "Add it, or the VMs will not let you in.")
        )
    refusal = pool_name_problem(observed.major_version, config.pool)
    # A pool that was made before an upgrade to 9 keeps working.
    if refusal and config.pool not in (pool["poolid"] for pool in connections.api.get("/pools")):
        problems.append(Problem(refusal))
    return replace(plan, problems=(*plan.problems, *problems))


def _unset_variables(config: FleetConfig, plan: Plan) -> Iterator[Problem]:
    """Only where roles are about to run, so that other changes need none of these variables."""
    needed: dict[str, str] = {}
    for step in plan.steps:
        if isinstance(action := step.action, BuildTemplate):
            needed |= dict.fromkeys(required_environment(config.template.vars), "the template")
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
) -> Report:
    began = time.monotonic()
    with connections.locked(file.config, lambda holder: progress(Event("lock", "waiting", holder))) as reach:
        before = FleetFile.read(file.path)  # whoever held the lock may have edited it
        file = revised(before, reach.state, change)
        digests = Digests(file.config)
        observed, plan = observe_and_plan(
            file.config, connections, reach, change.intent, digests, wait_idle=True
        )
        plan = guard_older_copy(plan, before, reach.state, change)
        planning = time.monotonic() - began
        progress(Event("plan", "planned", seconds=planning, plan=plan))
        vet(plan, allow, reviewed)
        if not (plan.steps or change.edit):
            return Report(notices=plan.notices, planning_seconds=planning, seconds=planning)
        # An older copy must not become the current one by a harmless step, and destroy at the next apply.
        is_current = (
            change.edit
            or Consent.STALE_FILE in plan.consents
            or not (file.lacks(plan.state) and file.is_older(reach.state))
        )
        if change.edit:
            write_fleet_text(file.path, file.text)
        context = ApplyContext(file.config, connections, observed, digests, plan, reach.nodes)
        with context.store.change() as state:
            if is_current:
                remember(state, before, file)
        report = execute(context, plan, progress, change.intent.retry_hint)
    return replace(report, planning_seconds=planning, seconds=time.monotonic() - began)


def execute(context: ApplyContext, plan: Plan, progress: Progress, hint: str) -> Report:
    """Run the plan's steps. Raises ApplyError, with `hint`, if any fails."""
    outcomes = run_steps(
        plan.steps, lambda step, track: perform(context, step.action, track), context.clock, progress
    )
    if failed := [outcome for outcome in outcomes if outcome.result == "failed"]:
        skipped = [outcome.subject for outcome in outcomes if outcome.result == "skipped"]
        problems = [Problem(f"{outcome.subject}: {outcome.message}", outcome.hint) for outcome in failed]
        problems += [Problem(f"Not tried as a result: {', '.join(skipped)}.")] if skipped else []
        raise ApplyError(f"{len(failed)} of {len(outcomes)} steps failed.", problems, hint)
    return Report(outcomes, plan.notices, tuple(context.warnings))


def vet(plan: Plan, allow: Collection[str], reviewed: Plan | None = None) -> None:
    """Raise unless the plan has no problem, has its consents, and is the one that was reviewed."""
    if plan.problems:
        raise PreflightError(f"{UNCHANGED}, because:", plan.problems)
    if reviewed and reviewed.steps != plan.steps:
        raise PreflightError(
            "The fleet changed while the plan was being read.", hint="Run the command again."
        )
    if lacking := [consent for consent in plan.consents if consent not in allow]:
        raise ConsentError(
            f"{UNCHANGED}. These need a consent of their own:",
            [Problem(plan.consents[consent]) for consent in lacking],
            f"To agree, pass `--allow {','.join(lacking)}`.",
        )
