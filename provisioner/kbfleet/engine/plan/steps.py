"""A plan and its steps."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from graphlib import TopologicalSorter
from typing import Any, Literal

from kbfleet.config.agent_key import AgentKey
from kbfleet.domain.observed import Observed
from kbfleet.domain.state import State
from kbfleet.engine.plan.actions import Action
from kbfleet.engine.plan.keys import StepKey
from kbfleet.errors import UNCHANGED, ConsentError, PreflightError, Problem


class Consent(StrEnum):
    """What `--yes` does not cover."""

    FIREWALL = "firewall"
    SDN = "sdn"
    NFSV3 = "nfsv3"
    DESTROY = "destroy"
    INTERRUPT_TASKS = "interrupt-tasks"
    FENCE = "fence"


@dataclass(frozen=True)
class Step:
    key: StepKey  # unique in a plan
    change: Literal["add", "change", "remove"]
    details: tuple[str, ...]
    action: Action = field(compare=False, repr=False)
    after: tuple[StepKey, ...] = ()  # steps that must succeed first, if the plan has them
    restarts: bool = False
    destroys: bool = False

    def __post_init__(self) -> None:
        for key in (self.key, *self.after):
            if not isinstance(key, StepKey):
                raise TypeError(f"{key!r} names no known kind of step.")

    @property
    def subject(self) -> str:
        """The key as it is displayed, such as "vm atelier/alice"."""
        return str(self.key)


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    consents: Mapping[Consent, str]  # each with what it allows
    problems: tuple[Problem, ...]  # any one stops the apply
    notices: tuple[str, ...]
    state: State = field(compare=False, repr=False)  # with the new names, ids and addresses
    admitted: frozenset[AgentKey] = field(compare=False, repr=False)  # agents that may stay in their export
    observed: Observed = field(compare=False, repr=False)  # as the steps that move VMs will leave it
    rebuilt: Mapping[str, str] = field(compare=False, repr=False)  # workspaces for a move through a backup

    def __post_init__(self) -> None:
        order = {step.key: step.after for step in self.steps}
        if len(order) < len(self.steps):
            raise ValueError("Two steps of the plan have the same key.")
        TopologicalSorter(order).prepare()  # raises CycleError: such steps would wait for ever

    def vet(self, allow: Collection[str], reviewed: "Plan | None" = None) -> None:
        """Raise unless the plan has no problem, has its consents, and is the one that was reviewed."""
        if self.problems:
            raise PreflightError(f"{UNCHANGED}, because:", self.problems)
        if reviewed and reviewed.steps != self.steps:
            raise PreflightError(
                "The fleet changed while the plan was being read.", hint="Run the command again."
            )
        if lacking := [consent for consent in self.consents if consent not in allow]:
            raise ConsentError(
                f"{UNCHANGED}. These need a consent of their own:",
                [Problem(self.consents[consent]) for consent in lacking],
                f"To agree, pass `--allow {','.join(lacking)}`.",
            )

    def to_dict(self) -> dict[str, Any]:
        shown = ("subject", "change", "details", "restarts", "destroys")
        return {
            "steps": [{key: getattr(step, key) for key in shown} for step in self.steps],
            "consents": dict(self.consents),
            "problems": [vars(problem) for problem in self.problems],
            "notices": list(self.notices),
        }
