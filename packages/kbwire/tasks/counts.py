"""What the task service and the gateway tell each other, so that a task's tokens are the gateway's count.

While an agent is at a task, the service keeps a `RunningTask` in the file UID.json, which the gateway reads
for each call. On its socket, the gateway answers GET /VOLUME/UID/KEY with a `TaskCount`, and GET /VOLUME with
`SpentBudgets`.
"""

from dataclasses import dataclass

from kbwire.records import VersionedRecord


@dataclass(frozen=True)
class RunningTask(VersionedRecord):
    key: str
    budget: int | None


@dataclass(frozen=True)
class TaskCount(VersionedRecord):
    tokens: int
    is_final: bool  # none of its calls is still under way


@dataclass(frozen=True)
class SpentBudgets(VersionedRecord):
    uids: tuple[int, ...]  # of the agents whose own budget for today is spent, or whose workspace's
