"""What is wrong with a fleet file, and how that is reported."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from kbfleet.errors import FleetFileError, Problem
from kbfleet.util.text import printable

MAX_REPORTED = 100

Keys = tuple[str | int, ...]
"""The way to a value: keys of mappings and positions in lists."""


@dataclass(frozen=True)
class FileProblem:
    line: int
    message: str
    keys: Keys = ()

    def __str__(self) -> str:
        setting = ".".join(shortened(key) for key in self.keys if isinstance(key, str))
        return printable(": ".join(part for part in (f"line {self.line}", setting, self.message) if part))


class Unreadable(Exception):
    """Faults past which the text cannot be read."""

    def __init__(self, *problems: FileProblem) -> None:
        super().__init__(*problems)
        self.problems = problems


def shortened(text: str) -> str:
    return text if len(text) <= 64 else text[:60] + "…"


def quoted(value: object) -> str:
    """Quote a value as a message shows it."""
    return repr(shortened(str(value)))


def report(file: Path | str, problems: Iterable[FileProblem]) -> FleetFileError:
    ordered = sorted(dict.fromkeys(problems), key=lambda problem: problem.line)
    count = "1 problem" if len(ordered) == 1 else f"{len(ordered)} problems"
    if len(ordered) > MAX_REPORTED:
        count += f", of which the first {MAX_REPORTED} are"
    return FleetFileError(
        f"{file} has {count}:", [Problem(str(problem)) for problem in ordered[:MAX_REPORTED]]
    )
