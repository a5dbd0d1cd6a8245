"""Options and output shared by the commands."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from kbfleet.errors import UNCHANGED, ConsentError

if TYPE_CHECKING:
    from kbfleet.fleet import Fleet

DEFAULT_FILE = Path("fleet.yml")
EXIT_UNHEALTHY = 3

FileOption = Annotated[Path, typer.Option("--file", "-f", envvar="KBFLEET_FILE", help="The fleet file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

# Markup is off, so that names and notes are printed as they are; style with rich.text.Text.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
error_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def open_fleet(path: Path) -> "Fleet":
    from kbfleet.fleet import Fleet  # slow to import, and not needed for --help

    return Fleet.open(path)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=_jsonable))


def confirm(question: str, yes: bool, flag: str = "--yes") -> None:
    """Return if the answer is yes, or if `yes` gave it in advance."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise ConsentError(f"{question} There is no terminal to ask on.", hint=f"Pass {flag} to agree.")
    if not typer.confirm(question, err=True):
        raise ConsentError(f"{UNCHANGED}.")


def _jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return sorted(value) if isinstance(value, set | frozenset) else str(value)
