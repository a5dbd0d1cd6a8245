"""What an apply tells its caller, as it goes and at the end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from kbfleet.engine.plan.steps import Plan


@dataclass(frozen=True)
class Event:
    subject: str
    kind: Literal["waiting", "planned", "started", "phase", "done", "failed", "skipped"]
    message: str = ""
    seconds: float = 0
    plan: Plan | None = None  # with "planned"


Progress = Callable[[Event], None]


def silent(_: Event) -> None:
    """Ignore an event, for a caller that wants no progress."""


@dataclass(frozen=True)
class StepOutcome:
    subject: str
    result: Literal["done", "failed", "skipped"]
    message: str = ""
    hint: str = ""
    seconds: float = 0
    phases: Mapping[str, float] = field(default_factory=dict)  # seconds in each


@dataclass(frozen=True)
class Report:
    outcomes: tuple[StepOutcome, ...] = ()
    notices: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # from Proxmox's tasks
    planning_seconds: float = 0
    seconds: float = 0

    @property
    def changed(self) -> bool:
        return any(outcome.result == "done" for outcome in self.outcomes)
