"""A plan while it is being drawn up."""

from dataclasses import dataclass, field

from kbfleet.ansible.variables import Digests
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.observed import Observed
from kbfleet.domain.state import State
from kbfleet.engine.plan.steps import Consent, Intent, Plan, Step
from kbfleet.errors import Problem


@dataclass
class PlanBuilder:
    config: FleetConfig
    observed: Observed
    digests: Digests
    intent: Intent
    state: State
    steps: list[Step] = field(default_factory=list)
    consents: dict[Consent, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    admitted: set[str] = field(default_factory=set)

    def refuse(self, message: str, hint: str) -> None:
        if Problem(message, hint) not in self.problems:
            self.problems.append(Problem(message, hint))

    def workspaces(self) -> list[str]:
        """Those in scope whose node answers, whether or not the file still has them."""
        return [
            name
            for name, record in sorted(self.state.workspaces.items())
            if self.intent.covers(name) and record.node in self.observed.nodes
        ]

    def is_declared(self, key: str) -> bool:
        workspace, _, name = key.partition("/")
        declared = self.config.workspaces.get(workspace)
        return declared is not None and name in declared.agents

    def removes_by_name(self) -> bool:
        """Whether the scope itself has left the file. Naming a workspace that stays names no removal."""
        only = self.intent.only
        return bool(only) and not (only in self.config.workspaces or self.is_declared(only))

    def finish(self) -> Plan:
        return Plan(
            tuple(self.steps),
            self.consents,
            tuple(self.problems),
            tuple(self.notices),
            self.state,
            frozenset(self.admitted),
        )
