"""A plan while it is being drawn up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.digests import Digests
from kbfleet.domain.observed import NodeFacts, Observed, Vm
from kbfleet.domain.state import State
from kbfleet.engine.plan.actions import Action
from kbfleet.engine.plan.keys import StepKey
from kbfleet.engine.plan.requests import NodeRequest, Recover, Request
from kbfleet.engine.plan.steps import Consent, Plan, Step
from kbfleet.errors import Problem

A = TypeVar("A", bound=Action)


@dataclass
class PlanBuilder:
    config: FleetConfig
    observed: Observed
    digests: Digests
    request: Request
    state: State
    steps: list[Step] = field(default_factory=list)
    consents: dict[Consent, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    admitted: set[AgentKey] = field(default_factory=set)
    rebuilt: dict[str, str] = field(default_factory=dict)  # the node of each that cannot move whole
    converted: dict[str, str] = field(default_factory=dict)  # the old backing of each
    lost: list[Vm] = field(default_factory=list)  # their disks stay on a dead node

    def add(
        self,
        key: StepKey,
        change: Literal["add", "change", "remove"],
        details: Sequence[str],
        action: Action,
        after: Sequence[StepKey] = (),
        *,
        restarts: bool = False,
        destroys: bool = False,
    ) -> None:
        self.steps.append(Step(key, change, tuple(details), action, tuple(after), restarts, destroys))

    def planned(self, kind: type[A]) -> list[A]:
        """List the actions of one kind that the plan has so far."""
        return [step.action for step in self.steps if isinstance(step.action, kind)]

    def vm_of(self, key: AgentKey) -> Vm | None:
        return self.observed.vm_of(self.state, key)

    def facts_of(self, name: str) -> NodeFacts:
        """Return the facts of the node that hosts a workspace or an agent."""
        return self.observed.nodes[self.state.node_of(name)].facts

    def refuse(self, message: str, hint: str) -> None:
        if Problem(message, hint) not in self.problems:
            self.problems.append(Problem(message, hint))

    def workspaces(self) -> list[str]:
        """List the workspaces in scope whose nodes answer, whether or not the file still has them."""
        nodes = self.observed.nodes
        return [
            name
            for name, record in sorted(self.state.workspaces.items())
            if self.request.covers(name) and record.node in nodes
            if not record.leaving or record.leaving in nodes or self.is_fenced(record.leaving)
        ]

    def open_nodes(self) -> list[str]:
        """List the nodes that answer, and on which something new may be placed."""
        records = self.state.nodes
        return [
            name for name in sorted(self.observed.nodes) if not (name in records and records[name].closed)
        ]

    def is_fenced(self, node: str) -> bool:
        """Check whether a node is fenced, or is dead and about to be."""
        if node in self.state.nodes and self.state.nodes[node].closed == "fenced":
            return True
        is_meant = isinstance(self.request, Recover) and self.request.node == node
        return is_meant and node not in self.observed.answering

    def removes_by_name(self) -> bool:
        """Check whether the scope itself has left the file.

        Naming a workspace that stays names no removal.
        """
        only = self.request.only
        return bool(only) and not (self.config.declares(only) or isinstance(self.request, NodeRequest))

    def finish(self) -> Plan:
        for name, backing in self.converted.items():
            self.state.workspaces[name].backing = backing  # until its step has made the copy
        return Plan(
            tuple(self.steps),
            self.consents,
            tuple(self.problems),
            tuple(self.notices),
            self.state,
            frozenset(self.admitted),
            self.observed,
            self.rebuilt,
        )
