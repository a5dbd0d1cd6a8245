"""The health of a fleet, as `Fleet.status` returns it."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from kbwire.tasks.messages import QueueFigures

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
    tokens_today: int = 0
    budget_spent: bool = False

    @property
    def is_resting(self) -> bool:
        return self.wanted_power == "stopped" and self.power in ("stopped", "missing")

    @property
    def healthy(self) -> bool:
        return self.is_resting or (self.mounted and self.mcp)


@dataclass(frozen=True)
class BackupStatus:
    """A vault's scheduled backups, as of the last one that succeeded."""

    place: str = ""  # empty until one has run
    age: int | None = None  # seconds since the latest was found to match the vault; None if there is none
    outlives_node: bool = False
    vault_was_empty: bool = False
    passed_over: str = ""  # why a better storage was not used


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
    deleted_notes: int = 0  # by a mass deletion in the last day, and not restored
    new_in_quarantine: int = 0  # files, in the last day
    backup_failed: bool = False
    backup: BackupStatus | None = None  # None with `backup: none`
    queue: QueueFigures | None = None  # None if it has none, or if the task service does not answer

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
    applying: str = ""  # who has a change under way

    @property
    def signals(self) -> list[str]:
        """Say what deserves a look, though nothing is broken."""
        lines = []
        for workspace in self.workspaces:
            name = workspace.name
            if count := workspace.deleted_notes:
                lines.append(f"{name} has lost {count} notes at once. See `kbfleet vault log {name}`.")
            if count := workspace.new_in_quarantine:
                files = f"{count} file{'s' * (count > 1)}"
                lines.append(
                    f"{name} had {files} quarantined in a day. See `kbfleet vault quarantine {name}`."
                )
            if workspace.backup and (why := workspace.backup.passed_over):
                lines.append(f"{name} is backed up to {workspace.backup.place}, since {why}")
            if workspace.queue and (held := workspace.queue.tasks.get("held")):
                lines.append(f"{name} has {held:,} held tasks. See `kbfleet task list {name}`.")
            spent = (agent.name for agent in workspace.agents if agent.budget_spent)
            lines += [f"{name}/{agent} has spent its budget, until midnight UTC." for agent in spent]
        return lines

    @property
    def healthy(self) -> bool:
        return not (self.drift or self.problems) and all(workspace.healthy for workspace in self.workspaces)

    def to_dict(self) -> dict[str, Any]:
        return {"healthy": self.healthy, "signals": self.signals, **asdict(self)}
