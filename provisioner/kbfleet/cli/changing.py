"""The one way in which every command changes a fleet: show the plan, ask, run it, sum up."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from kbfleet.cli.options import DEFAULT_FILE, FileOption, JsonOption, YesOption, confirm, open_fleet
from kbfleet.cli.output import console, error_console, live_progress, print_json, show_plan, show_timings
from kbfleet.errors import UNCHANGED, ConsentError, PreflightError, UsageError
from kbfleet.util.text import suggest

if TYPE_CHECKING:
    from kbfleet.changes import Change
    from kbfleet.engine.events import Report
    from kbfleet.engine.pipeline import DryRun
    from kbfleet.engine.plan.steps import Plan
    from kbfleet.fleet import Fleet

AllowOption = Annotated[
    list[str] | None,
    typer.Option(
        help="Consent, which --yes does not give, to any of: firewall, sdn, nfsv3, destroy, interrupt-tasks, "
        "fence."
    ),
]
OnlyOption = Annotated[str, typer.Option(help="Only this workspace, or workspace/agent.")]
ExistOkOption = Annotated[
    bool, typer.Option("--exist-ok", help="If the file has it with these settings, finish it and succeed.")
]
UpdateOption = Annotated[
    bool, typer.Option("--update", help="If the file has it, set what is given and leave its other settings.")
]
MissingOkOption = Annotated[bool, typer.Option("--missing-ok", help="If it is gone already, succeed.")]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show the plan and the edit to the fleet file, and change nothing.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any of its keys in the fleet file. Repeat it for more."),
]

_SHARED_OPTIONS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=option, default=default)
    for name, option, default in (
        ("file", FileOption, DEFAULT_FILE),
        ("yes", YesOption, False),
        ("allow", AllowOption, None),
        ("json", JsonOption, False),
    )
]


@dataclasses.dataclass
class Invocation:
    """An open fleet, with the options that every command that changes it takes."""

    fleet: "Fleet"
    yes: bool
    allow: set[str]
    json: bool

    @property
    def output(self) -> Console:
        return error_console if self.json else console

    def run(
        self, change: "Change", *, timings: bool = False, name_to_type: str = "", dry_run: bool = False
    ) -> None:
        """Show a change's plan, ask, carry it out and sum up."""
        if dry_run:
            return self._rehearse(self.fleet.dry_run(change))
        reviewed = self.review(lambda: self.fleet.preview(change), edits=change.edit is not None)
        question = f"This cannot be undone. Type {name_to_type} to erase it"
        if reviewed and name_to_type and typer.prompt(question, err=True).strip() != name_to_type:
            raise ConsentError(f"That is not its name. {UNCHANGED}.")
        with self.progress(change.request.retry_hint, with_plan=reviewed is None):
            report = self.fleet.carry_out(change, allow=self.allow, reviewed=reviewed)
        if timings:
            show_timings(self.output, report)
        return self.sum_up(report)

    def rehearse_plan(self, plan: "Plan") -> None:
        from kbfleet.engine.pipeline import DryRun

        self._rehearse(DryRun(plan, (), bool(plan.steps)))

    def _rehearse(self, found: "DryRun") -> None:
        """Say what would be done, and fail where it would be refused."""
        if self.json:
            print_json(found.to_dict())
        else:
            for line in found.edit:
                console.print(line)
            show_plan(console, found.plan)
        found.plan.vet(self.allow)

    def say_gone(self, name: str) -> None:
        from kbfleet.engine.events import Report

        self.output.print(f"There is no {name}. Nothing to do.")
        self.sum_up(Report())

    def review(self, preview: Callable[[], "Plan"], *, edits: bool) -> "Plan | None":
        """Show the plan and ask, unless `--yes` was given. No lock is held, so a prompt stalls no script."""
        from kbfleet.engine.apply.exports import withdrawals

        if self.yes:
            return None
        plan = preview()
        show_plan(self.output, plan)
        if plan.problems and withdrawals(plan):
            confirm(
                "This plan cannot be carried out. Only withdraw the vaults from VMs that can spoof?",
                yes=False,
            )
            return plan
        if plan.problems:
            raise PreflightError(f"{UNCHANGED}, because:", plan.problems)
        if plan.steps or edits:
            confirm("Carry out this plan?", yes=False)
        for consent in plan.consents:
            question = f"Do you consent to `{consent}`, as described above?"
            confirm(question, consent in self.allow, f"--allow {consent}")
        self.allow |= set(plan.consents)
        return plan

    @contextmanager
    def progress(self, retry_hint: str, *, with_plan: bool) -> Iterator[None]:
        """Show the steps as they run."""
        try:
            with live_progress(self.output, with_plan=with_plan) as self.fleet.progress:
                yield
        except KeyboardInterrupt:
            error_console.print(f"Interrupted. {retry_hint}")
            raise

    def sum_up(self, report: "Report") -> None:
        for warning in report.warnings:
            self.output.print(f"Warning: {warning}")
        if self.json:
            print_json({"changed": report.changed, **dataclasses.asdict(report)})
        elif report.outcomes:
            console.print(f"Done in {report.seconds:.0f} s.")


def changes_fleet(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--file`, `--yes`, `--allow` and `--json`, and pass it an Invocation first."""

    @functools.wraps(command)
    def invoke(*, file: Path, yes: bool, allow: list[str] | None, json: bool, **own: Any) -> None:
        consents = consents_in(allow)
        with open_fleet(file) as fleet:
            command(Invocation(fleet, yes, consents, json), **own)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *_SHARED_OPTIONS]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return invoke


def consents_in(allow: list[str] | None) -> set[str]:
    from kbfleet.engine.plan.steps import Consent

    given = {word.strip().lower() for value in allow or () for word in value.split(",")} - {""}
    for word in sorted(given - set(Consent)):
        raise UsageError(f"--allow does not know {word}.", suggest(word, Consent))
    return given
