"""What the provisioner tells a node's task service about one workspace."""

from dataclasses import dataclass, field

from kbwire.records import VersionedRecord
from kbwire.services import GatewayAgent
from kbwire.tasks.orders import Repository


@dataclass(frozen=True)
class ScheduledTask:
    calendar: str
    prompt: str
    agent: str
    timeout: int
    budget: int | None
    repository: Repository | None


@dataclass(frozen=True)
class QueueDescription(VersionedRecord):
    name: str
    volume: str  # names the queue's folder: a rename keeps it, and it is deleted with the vault
    size: int
    programs: tuple[str, ...]  # the agents that have one, with or without a VM
    agents: tuple[GatewayAgent, ...]  # those of them that have an address
    has_gateway: bool = False
    is_open: bool = True  # it takes no task during a move
    schedules: dict[str, ScheduledTask] = field(default_factory=dict)
