"""Options and prompts shared by the commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.errors import UNCHANGED, ConsentError

if TYPE_CHECKING:
    from kbfleet.fleet import Fleet

DEFAULT_FILE = Path("fleet.yml")
EXIT_UNHEALTHY = 3

FileOption = Annotated[Path, typer.Option("--file", "-f", envvar="KBFLEET_FILE", help="The fleet file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def open_fleet(path: Path) -> "Fleet":
    from kbfleet.fleet import Fleet  # slow to import, and not needed for --help

    return Fleet.open(path)


def confirm(question: str, yes: bool, flag: str = "--yes") -> None:
    """Return if the answer is yes, or if `yes` gave it in advance."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise ConsentError(f"{question} There is no terminal to ask on.", hint=f"Pass {flag} to agree.")
    if not typer.confirm(question, err=True):
        raise ConsentError(f"{UNCHANGED}.")
