"""Options and prompts shared by the commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kbfleet.errors import UNCHANGED, ConsentError, UsageError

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


def read_input(what: str, limit: int) -> str:
    """Read standard input as text, or just over `limit` bytes of it, which the caller refuses."""
    data = sys.stdin.buffer.read(limit + 8)
    try:
        return data.decode("utf-8-sig", "strict" if len(data) <= limit else "replace").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError(f"{what} is not text in UTF-8.", "Save it as UTF-8.") from None


def confirm(question: str, yes: bool, flag: str = "--yes") -> None:
    """Return if the answer is yes, or if `yes` gave it in advance."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise ConsentError(f"{question} There is no terminal to ask on.", hint=f"Pass {flag} to agree.")
    if not typer.confirm(question, err=True):
        raise ConsentError(f"{UNCHANGED}.")
