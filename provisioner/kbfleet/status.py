"""The health of a fleet."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from kbfleet.ansible.variables import Digests
from kbfleet.domain.observed import GuestFacts, NodeFacts, Observed, Space
from kbfleet.engine import pipeline
from kbfleet.engine.connections import Connections, reach_nodes
from kbfleet.engine.plan.steps import Intent
from kbfleet.engine.revisions import FleetFile
from kbfleet.util.text import printable

KEEPER_SILENCE_SECONDS = 30

Power = Literal["running", "stopped", "quarantined", "missing", "unknown"]


@dataclass(frozen=True)
class AgentStatus:
    name: str
    vmid: int | None
    address: str
    power: Power
    mounted: bool
    mcp: bool
    version: str
    current_template: bool
    error: str

    @property
    def healthy(self) -> bool:
        return self.mounted and self.mcp


@dataclass(frozen=True)
class WorkspaceStatus:
    name: str
    node: str
    reachable: bool
    mounted: bool
    keeper: bool
    size: int
    free: int
    warnings: tuple[str, ...]
    agents: tuple[AgentStatus, ...]

    @property
    def healthy(self) -> bool:
        return (
            self.mounted and self.keeper and not self.warnings and all(agent.healthy for agent in self.agents)
        )


@dataclass(frozen=True)
class Status:
    fleet: str
    version: str  # of the server that this kbfleet installs
    workspaces: tuple[WorkspaceStatus, ...]
    drift: tuple[str, ...]  # what `apply --deep` would do
    problems: tuple[str, ...]
    notices: tuple[str, ...]

    @property
    def healthy(self) -> bool:
        return not (self.drift or self.problems) and all(workspace.healthy for workspace in self.workspaces)

    def to_dict(self) -> dict[str, Any]:
        return {"healthy": self.healthy, **asdict(self)}


def read_status(file: FleetFile, connections: Connections) -> Status:
    reach = reach_nodes(file.config, connections.machines)
    notices = []
    if file.is_behind(reach.state):
        notices.append(
            f"{file.path} is out of date, so drift is measured from the current file: `kbfleet pull`."
        )
        file = file.with_text(reach.state.fleet_file)
    digests = Digests(file.config)
    observed, plan = pipeline.observe_and_plan(
        file.config, connections, reach, Intent(deep=True), digests, wait_idle=False
    )
    return Status(
        fleet=file.config.name,
        version=digests.package,
        workspaces=tuple(_workspace(observed, name, digests) for name in sorted(observed.state.workspaces)),
        drift=tuple(f"{step.subject}: {', '.join(step.details)}" for step in plan.steps),
        problems=tuple(map(str, plan.problems)),
        notices=(*notices, *plan.notices),
    )


def _workspace(observed: Observed, name: str, digests: Digests) -> WorkspaceStatus:
    record = observed.state.workspaces[name]
    reachable = record.node in observed.nodes
    facts = observed.nodes[record.node].facts if reachable else NodeFacts()
    space, report = facts.mounted.get(name, Space(0, 0)), facts.keeper_reports.get(name, {})
    silence = facts.time - report.get("updated", 0)
    return WorkspaceStatus(
        name=name,
        node=record.node,
        reachable=reachable,
        mounted=name in facts.mounted,
        keeper=name in facts.keepers and silence < KEEPER_SILENCE_SECONDS,
        size=space.size,
        free=space.free,
        warnings=tuple(printable(str(warning)) for warning in report.get("warnings", ())),
        agents=tuple(
            _agent(observed, f"{name}/{agent}", digests, reachable) for agent in sorted(record.agents)
        ),
    )


def _agent(observed: Observed, key: str, digests: Digests, reachable: bool) -> AgentStatus:
    record, vm, inside = (
        observed.state.agent(key),
        observed.vm_of(observed.state, key),
        observed.guests.get(key, GuestFacts()),
    )
    power: Power = "missing" if reachable else "unknown"
    if vm:
        power = "quarantined" if vm.quarantined else "running" if vm.running else "stopped"
    return AgentStatus(
        name=key.partition("/")[2],
        vmid=vm.vmid if vm else record.vmid,
        address=record.address,
        power=power,
        mounted=inside.mounted,
        mcp=inside.answers,
        version=inside.package,
        current_template=bool(vm and vm.mark.template == digests.template),
        error=inside.error,
    )
