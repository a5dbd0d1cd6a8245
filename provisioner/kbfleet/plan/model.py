"""A plan, and the intent that it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

from kbfleet.errors import Problem
from kbfleet.model.state import State
from kbfleet.plan.actions import Action


class Consent(StrEnum):
    """What `--yes` does not cover."""

    FIREWALL = "firewall"
    SDN = "sdn"
    NFSV3 = "nfsv3"
    MASS_REMOVAL = "mass-removal"


@dataclass(frozen=True)
class Intent:
    """What is asked for, beyond making the fleet match its file."""

    only: str = ""  # a workspace, or workspace/agent
    deep: bool = False  # look inside every VM
    rebuild: bool = False
    restart: bool = False
    rollout: bool = False  # rebuild the agents whose template is out of date
    build_template: bool = False  # that, and nothing for any workspace
    vault_only: bool = False  # leave the agents for later
    destroy: bool = False
    archive: bool = False  # with `destroy`, the vaults are archived rather than kept in service
    delete_vaults: frozenset[str] = frozenset()
    remove_network: bool = False

    def covers(self, name: str) -> bool:
        """Whether a workspace, or an agent by its key, is in scope."""
        if self.build_template or (self.vault_only and "/" in name):
            return False
        return (
            not self.only
            or self.only == name
            or self.only.startswith(f"{name}/")
            or name.startswith(f"{self.only}/")
        )


@dataclass(frozen=True)
class Step:
    subject: str  # unique in a plan, such as "vm atelier/alice"
    change: Literal["add", "change", "remove"]
    details: tuple[str, ...]
    action: Action = field(compare=False, repr=False)
    needs: tuple[str, ...] = ()  # subjects that must succeed first, if the plan has them
    restarts: bool = False
    destroys: bool = False


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    consents: Mapping[Consent, str]  # each with what it allows
    problems: tuple[Problem, ...]  # any one stops the apply
    notices: tuple[str, ...]
    state: State = field(compare=False, repr=False)  # with the new names, ids and addresses
    admitted: frozenset[str] = field(compare=False, repr=False)  # agents that may stay in their export

    def to_dict(self) -> dict[str, Any]:
        shown = ("subject", "change", "details", "restarts", "destroys")
        return {
            "steps": [{key: getattr(step, key) for key in shown} for step in self.steps],
            "consents": dict(self.consents),
            "problems": [vars(problem) for problem in self.problems],
            "notices": list(self.notices),
        }
