"""Arguments and output shared by the `vault` and `task` commands."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.cells import cell_len

from kbfleet.cli.options import console

TIME_HELP = "10m, 2h, 3d, or a local time such as '2026-03-16 10:30'"

WorkspaceArgument = Annotated[str, typer.Argument(help="The workspace.")]
PathArgument = Annotated[str, typer.Argument(help="A note or a folder. By default, the whole vault.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and do nothing.")]

_WIDEST_COLUMN = 60


def harmless(text: str) -> str:
    """Guests choose names and text: whatever a terminal would act on is written as an escape."""
    return "".join(c if c.isprintable() or c in "\t\u00a0\u202f" else ascii(c)[1:-1] for c in text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """One line for each row, never wrapped or cut, so that grep works on it."""
    table = [list(columns), *([harmless(str(cell)) for cell in row] for row in rows)]
    widths = [min(_WIDEST_COLUMN, max(map(cell_len, column))) for column in zip(*table, strict=True)]
    for number, row in enumerate(table):
        cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        console.print(indent + "  ".join(cells).rstrip(), style=None if number else "dim")
