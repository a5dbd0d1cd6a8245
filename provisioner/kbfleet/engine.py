"""Observe, plan, apply."""

import time
from collections.abc import Collection
from dataclasses import replace

from kbfleet.apply.perform import perform
from kbfleet.apply.run import Run
from kbfleet.apply.scheduler import run_steps
from kbfleet.changes import Change
from kbfleet.config.edit import write_fleet_text
from kbfleet.config.model import FleetConfig
from kbfleet.errors import ApplyError, ConsentError, NotFoundError, PreflightError, Problem
from kbfleet.model.world import World
from kbfleet.observe import observe
from kbfleet.plan.model import Intent, Plan
from kbfleet.plan.planner import make_plan
from kbfleet.progress import Event, Progress, Report
from kbfleet.revisions import FleetFile, remember, revised
from kbfleet.session import Reach, Session, reach_nodes
from kbfleet.text import suggest
from kbfleet.variables import Digests


def preview(file: FleetFile, session: Session, change: Change) -> Plan:
    reach = reach_nodes(file.config, session.machines)
    config = revised(file, reach.state, change).config
    return survey(config, session, reach, change.intent, Digests(config), settle=False)[1]


def survey(
    config: FleetConfig, session: Session, reach: Reach, intent: Intent, digests: Digests, *, settle: bool
) -> tuple[World, Plan]:
    known = {*config.workspaces, *config.agent_keys, *reach.state.workspaces, *reach.state.agents()}
    if intent.only and intent.only not in known:
        raise NotFoundError(f"There is no workspace or agent {intent.only}.", suggest(intent.only, known))
    world = observe(config, session, reach, ask_guests=intent.deep, settle=settle)
    plan = make_plan(config, world, digests, intent)
    if not intent.destroy and session.machines.own_keys().isdisjoint(config.ssh.operators.values()):
        shut_out = Problem(
            "Your SSH key is not among `ssh.operators`.", "Add it, or the VMs will not let you in."
        )
        plan = replace(plan, problems=(*plan.problems, shut_out))
    return world, plan


def carry_out(
    file: FleetFile,
    session: Session,
    change: Change,
    allow: Collection[str],
    reviewed: Plan | None,
    progress: Progress,
) -> Report:
    began = time.monotonic()
    with session.locked(file.config, lambda holder: progress(Event("lock", "waiting", holder))) as reach:
        before = FleetFile.read(file.path)  # whoever held the lock may have edited it
        file = revised(before, reach.state, change)
        digests = Digests(file.config)
        world, plan = survey(file.config, session, reach, change.intent, digests, settle=True)
        planning = time.monotonic() - began
        progress(Event("plan", "planned", seconds=planning, plan=plan))
        _vet(plan, allow, reviewed)
        if not (plan.steps or change.edit):
            return Report(notices=plan.notices, planning_seconds=planning, seconds=planning)
        if change.edit:
            write_fleet_text(file.path, file.text)
        run = Run(file.config, session, world, digests, plan, reach.nodes)
        with run.store.change() as state:
            remember(state, before, file)
        outcomes = run_steps(
            plan.steps, lambda step, track: perform(run, step.action, track), run.clock, progress
        )
    report = Report(outcomes, plan.notices, tuple(run.warnings), planning, time.monotonic() - began)
    if failed := [outcome for outcome in outcomes if outcome.result == "failed"]:
        skipped = [outcome.subject for outcome in outcomes if outcome.result == "skipped"]
        problems = [Problem(f"{outcome.subject}: {outcome.message}", outcome.hint) for outcome in failed]
        problems += [Problem(f"Not tried as a result: {', '.join(skipped)}.")] if skipped else []
        again = f"Then run `{_retry_command(change.intent)}`: it retries only what is left."
        raise ApplyError(f"{len(failed)} of {len(outcomes)} steps failed.", problems, again)
    return report


def _vet(plan: Plan, allow: Collection[str], reviewed: Plan | None) -> None:
    if plan.problems:
        raise PreflightError("Nothing was changed, because:", plan.problems)
    if reviewed and reviewed.steps != plan.steps:
        raise PreflightError(
            "The fleet changed while the plan was being read.", hint="Run the command again."
        )
    if lacking := [consent for consent in plan.consents if consent not in allow]:
        raise ConsentError(
            "Nothing was changed. These need a consent of their own:",
            [Problem(plan.consents[consent]) for consent in lacking],
            f"To agree, pass `--allow {','.join(lacking)}`.",
        )


def _retry_command(intent: Intent) -> str:
    if intent.destroy:
        return "kbfleet destroy"
    if intent.build_template:
        return "kbfleet template build"
    command = "kbfleet template rollout" if intent.rollout else "kbfleet apply"
    return f"{command} --only {intent.only}" if intent.only else command
