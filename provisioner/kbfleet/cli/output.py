"""Plans, progress and timings, for a terminal or a log."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress as Spinners
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from kbfleet.engine.events import Event, Progress, Report
    from kbfleet.engine.plan.steps import Plan

_SIGNS = {"add": ("+", "green"), "change": ("~", "yellow"), "remove": ("-", "red")}
_RESULTS = {"done": "green", "failed": "red", "skipped": "yellow"}


def table(*headings: str) -> Table:
    return Table(*headings, box=None, pad_edge=False, header_style="bold")


def print_table(console: Console, content: Table) -> None:
    """A pipe has no width, so nothing is cut to fit one."""
    wide = Console(file=console.file, width=10_000, markup=False, highlight=False)
    (console if console.is_terminal else wide).print(content)


def show_plan(console: Console, plan: "Plan") -> None:
    width = max((len(step.subject) for step in plan.steps), default=0)
    for step in plan.steps:
        sign, colour = _SIGNS[step.change]
        line = Text.assemble((f"{sign} {step.subject:<{width}}", colour), "  ", "; ".join(step.details))
        line.append("  [restarts the VM]" if step.restarts else "", "bold yellow")
        line.append("  [destroys data]" if step.destroys else "", "bold red")
        console.print(line)
    for notice in plan.notices:
        console.print(f"Note: {notice}")
    for consent, text in plan.consents.items():
        console.print(Text.assemble((f"Needs consent ({consent}): ", "bold"), text))
    counts = Counter[str](step.change for step in plan.steps)
    summary = ", ".join(f"{counts[change]} to {change}" for change in _SIGNS if counts[change])
    console.print(f"Plan: {summary}." if summary else "Nothing to do.")


@contextmanager
def live_progress(console: Console, *, with_plan: bool) -> Iterator["Progress"]:
    """A line for each step that ends. A terminal also shows those under way; a log gets their phases."""
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    lines: dict[str, TaskID] = {}
    phases: dict[str, str] = {}
    with Spinners(*columns, console=console, transient=True, disable=not console.is_terminal) as spinners:

        def show(event: "Event") -> None:
            if event.plan:
                if with_plan:
                    show_plan(console, event.plan)
            elif event.kind == "waiting":
                console.print(f"Waiting for the fleet's lock, {event.message}.")
            elif event.kind == "started":
                lines[event.subject] = spinners.add_task(event.subject, total=None)
            elif event.kind == "phase":
                spinners.update(lines[event.subject], description=f"{event.subject}: {event.message}")
                if not console.is_terminal and event.message not in ("queued", phases.get(event.subject)):
                    console.print(f"        {event.subject}: {event.message}")
                phases[event.subject] = event.message
            else:
                if event.subject in lines:
                    spinners.remove_task(lines.pop(event.subject))
                detail = f": {event.message}" if event.message else f" ({event.seconds:.0f} s)"
                console.print(
                    Text.assemble((f"{event.kind:<8}", _RESULTS[event.kind]), event.subject, detail)
                )

        yield show


def show_timings(console: Console, report: "Report") -> None:
    content = table("Step", "Seconds", "Of which")
    content.add_row("observe and plan", f"{report.planning_seconds:.1f}", "")
    for outcome in sorted(report.outcomes, key=lambda outcome: -outcome.seconds):
        parts = ", ".join(
            f"{name} {seconds:.1f}" for name, seconds in outcome.phases.items() if seconds >= 0.05
        )
        content.add_row(outcome.subject, f"{outcome.seconds:.1f}", parts)
    print_table(console, content)
