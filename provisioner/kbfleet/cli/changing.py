"""The one way in which every command changes a fleet: show the plan, ask, run it, sum up."""

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.cli.common import confirm, console, error_console, print_json
from kbfleet.cli.display import live_progress, show_plan, show_timings
from kbfleet.errors import PreflightError, UsageError
from kbfleet.text import suggest

if TYPE_CHECKING:
    from kbfleet.changes import Change
    from kbfleet.fleet import Fleet
    from kbfleet.plan.model import Plan

AllowOption = Annotated[
    list[str] | None,
    typer.Option(help="Consent, which --yes does not give, to any of: firewall, sdn, nfsv3, mass-removal."),
]
OnlyOption = Annotated[str, typer.Option(help="Only this workspace, or workspace/agent.")]


def consents_in(allow: list[str] | None) -> set[str]:
    from kbfleet.plan.model import Consent

    given = {word.strip().lower() for value in allow or () for word in value.split(",")} - {""}
    for word in sorted(given - set(Consent)):
        raise UsageError(f"--allow does not know {word}.", suggest(word, Consent))
    return given


def run_change(
    fleet: "Fleet",
    change: "Change",
    *,
    yes: bool,
    allow: list[str] | None = None,
    json: bool = False,
    timings: bool = False,
) -> None:
    output, allowed = error_console if json else console, consents_in(allow)
    # The question is asked without the fleet's lock, so that a prompt left open holds up no script.
    reviewed = None if yes else fleet.preview(change)
    if reviewed:
        show_plan(output, reviewed)
        allowed |= _ask(reviewed, allowed, edits=change.edit is not None)
    try:
        with live_progress(output, with_plan=reviewed is None) as fleet.progress:
            report = fleet.carry_out(change, allow=allowed, reviewed=reviewed)
    except KeyboardInterrupt:
        error_console.print("Interrupted. `kbfleet apply` takes up the rest.")
        raise
    for warning in report.warnings:
        output.print(f"Warning: {warning}")
    if timings:
        show_timings(output, report)
    if json:
        print_json({"changed": report.changed, **dataclasses.asdict(report)})
    elif report.outcomes:
        console.print(f"Done in {report.seconds:.0f} s.")


def _ask(plan: "Plan", allowed: set[str], *, edits: bool) -> set[str]:
    if plan.problems:
        raise PreflightError("Nothing was changed, because:", plan.problems)
    if plan.steps or edits:
        confirm("Carry out this plan?", yes=False)
    for consent in plan.consents:
        confirm(
            f"Do you consent to `{consent}`, as described above?", consent in allowed, f"--allow {consent}"
        )
    return set(plan.consents)
