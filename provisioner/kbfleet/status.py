"""The health of a fleet, as `Fleet.status` returns it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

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
    wanted_power: Literal["running", "stopped"] = "running"

    @property
    def is_resting(self) -> bool:
        return self.wanted_power == "stopped" and self.power in ("stopped", "missing")

    @property
    def healthy(self) -> bool:
        return self.is_resting or (self.mounted and self.mcp)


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
