"""Tables, JSON, plans and progress, for a terminal or a log."""

import dataclasses
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import Progress as Spinners
from rich.progress import SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from kbvault.text.terminal import safe_line

if TYPE_CHECKING:
    from kbfleet.engine.events import Event, Progress, Report
    from kbfleet.engine.plan.steps import Plan


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go on in silence. Rich would exit, and leave a change half made."""
        self.quiet = True
        discard(self.file)


def discard(stream: IO[str]) -> None:
    """Drop what is left for a reader that has gone, or Python complains of it on the way out."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


# Markup is off, so that names and notes are printed as they are; style with rich.text.Text.
console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
error_console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_WIDEST_COLUMN = 60
_SIGNS = {"add": ("+", "green"), "change": ("~", "yellow"), "remove": ("-", "red")}
_RESULTS = {"done": "green", "failed": "red", "skipped": "yellow"}


def print_json(value: Any) -> None:
    print_text(json.dumps(value, indent=2, default=_jsonable) + "\n")


def print_result(json: bool, result: Any, words: str) -> None:
    """Print a command's result as JSON, or else say it in words."""
    if json:
        print_json(result)
    else:
        console.print(words)


def print_listing(
    json: bool, result: Any, columns: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str
) -> None:
    """Print a command's result as JSON, or else as a table."""
    if rows and not json:
        print_table(columns, rows)
    else:
        print_result(json, result, if_empty)


def print_text(text: str) -> None:
    """Print a command's result as it is. A reader that has left does not change the exit status."""
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        discard(sys.stdout)


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return sorted(value) if isinstance(value, set | frozenset) else str(value)


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "", output: Console = console
) -> None:
    """Print one line for each row, never wrapped or cut, so that grep works on it."""
    table = [[Text(name, "bold") for name in columns]]
    table += (
        [cell if isinstance(cell, Text) else Text(safe_line(str(cell))) for cell in row] for row in rows
    )
    widths = [min(_WIDEST_COLUMN, max(cell.cell_len for cell in cells)) for cells in zip(*table, strict=True)]
    for row in table:
        line = Text(indent)
        for cell, width in zip(row, widths, strict=True):
            line += cell + " " * (max(width - cell.cell_len, 0) + 2)
        line.rstrip()
        output.print(line)


def show_notice(console: Console, notice: str) -> None:
    console.print(Text(notice, "bold red") if notice.startswith("WARNING") else f"Note: {notice}")


def show_plan(console: Console, plan: "Plan") -> None:
    width = max((len(step.subject) for step in plan.steps), default=0)
    for step in plan.steps:
        sign, colour = _SIGNS[step.change]
        line = Text.assemble((f"{sign} {step.subject:<{width}}", colour), "  ", "; ".join(step.details))
        line.append("  [restarts the VM]" if step.restarts else "", "bold yellow")
        line.append("  [destroys data]" if step.destroys else "", "bold red")
        console.print(line)
    for notice in plan.notices:
        show_notice(console, notice)
    for consent, text in plan.consents.items():
        console.print(Text.assemble((f"Needs consent ({consent}): ", "bold"), text))
    counts = Counter[str](step.change for step in plan.steps)
    summary = ", ".join(f"{counts[change]} to {change}" for change in _SIGNS if counts[change])
    console.print(f"Plan: {summary}." if summary else "Nothing to do.")


def _spinners(console: Console) -> Spinners:
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    return Spinners(*columns, console=console, transient=True, disable=not console.is_terminal)


@contextmanager
def live_steps(console: Console) -> Iterator[Callable[[str], None]]:
    """Print a line as each step begins. A terminal also shows how long it has been going."""
    with _spinners(console) as spinners:
        clock = spinners.add_task("", total=None)

        def begin(step: str) -> None:
            console.print(step)
            spinners.reset(clock)

        yield begin


@contextmanager
def live_progress(console: Console, *, with_plan: bool) -> Iterator["Progress"]:
    """Print a line for each step that ends.

    A terminal also shows those under way; a log gets their phases.
    """
    lines: dict[str, TaskID] = {}
    phases: dict[str, str] = {}
    with _spinners(console) as spinners:

        def show(event: "Event") -> None:
            if event.plan:
                if with_plan:
                    show_plan(console, event.plan)
            elif event.kind == "waiting":
                console.print(f"Waiting for a lock, {event.message}.")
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
    rows = [("observe and plan", f"{report.planning_seconds:.1f}", "")]
    for outcome in sorted(report.outcomes, key=lambda outcome: -outcome.seconds):
        parts = ", ".join(
            f"{name} {seconds:.1f}" for name, seconds in outcome.phases.items() if seconds >= 0.05
        )
        rows.append((outcome.subject, f"{outcome.seconds:.1f}", parts))
    print_table(("Step", "Seconds", "Of which"), rows, output=console)
