"""Every request that the task service takes on its socket, with the type of its reply.

They travel as a keeper's do (`codec.py`). One that has `wait` is held for up to that many seconds, and
answered as soon as there is news.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from kbwire.requests import Reply, WireRequest
from kbwire.tasks.orders import InputPart, Repository, ResultPart


@dataclass(frozen=True)
class AgentTask:
    id: str
    agent: str  # empty while it waits for the first that is free
    title: str
    # Until it ends: queued, held or running; or started, if by `task start`.
    # Then its outcome: done, failed, timed out, cancelled or interrupted; or the words of `task finish`.
    outcome: str
    started: int
    ended: int | None = None
    tokens: int = 0
    answer: str = ""
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    without_vault: bool = False  # its program could not reach the vault
    began: int | None = None  # when an agent took it
    commit: str = ""
    results: dict[str, int] = field(default_factory=dict)  # the sizes of those that the node holds
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class QueueRequest(WireRequest[Reply]):
    server: ClassVar[str] = "task service"
    kinds: ClassVar[dict[str, Any]] = {}

    workspace: str  # empty for all that the node has, where that makes sense


@dataclass(frozen=True)
class SubmitTask(QueueRequest[AgentTask], operation="submit"):
    """Queue a task. Its inputs follow the request, in their order here."""

    id: str
    agent: str
    prompt: str
    timeout: int
    digest: str  # of all that it asks, so that an id cannot be given again for something else
    resume: str = ""
    budget: int | None = None
    repository: Repository | None = None
    inputs: dict[InputPart, int] = field(default_factory=dict)
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class TakeTurn(QueueRequest[AgentTask | None], operation="turn"):
    """Queue a schedule's task, unless its last one is unfinished."""

    schedule: str


@dataclass(frozen=True)
class FoundTask:
    task: AgentTask
    stamp: int  # of the node's latest event, after which to listen for a change


@dataclass(frozen=True)
class GetTask(QueueRequest[FoundTask | None], operation="get"):
    """The whole answer follows the reply."""

    id: str


@dataclass(frozen=True)
class ListQueue(QueueRequest[list[AgentTask]], operation="list"):
    limit: int | None


@dataclass(frozen=True)
class ResultPiece:
    size: int  # of the bytes that follow the reply
    has_ended: bool


@dataclass(frozen=True)
class ReadResult(QueueRequest[ResultPiece], operation="read"):
    id: str
    part: ResultPart
    offset: int = 0
    most: int | None = None
    wait: float = 0


@dataclass(frozen=True)
class CancelTask(QueueRequest[None], operation="cancel"):
    id: str


@dataclass(frozen=True)
class ReleaseTasks(QueueRequest[int], operation="release"):
    """Queue a held task, or all, and say how many."""

    id: str


@dataclass(frozen=True)
class StateChange:
    stamp: int  # microseconds since the epoch; on one node, each is larger than the last
    workspace: str
    id: str
    agent: str
    state: str


@dataclass(frozen=True)
class ListChanges(QueueRequest[list[StateChange]], operation="events"):
    """List the next changes, oldest first."""

    after: int
    wait: float = 0


@dataclass(frozen=True)
class PauseAgents(QueueRequest[dict[str, str]], operation="pause"):
    """Give these agents no task for a while. The reply has the agent of each running task, by its id."""

    agents: tuple[str, ...]
    seconds: int = 30  # which shortens no longer pause. 0 ends theirs.


@dataclass(frozen=True)
class QueueFigures:
    tasks: dict[str, int]  # by state or outcome
    oldest_wait: int  # seconds
    stored_bytes: int


@dataclass(frozen=True)
class GetFigures(QueueRequest[dict[str, QueueFigures]], operation="figures"):
    pass


@dataclass(frozen=True)
class ExportQueue(QueueRequest[bool], operation="export"):
    """If there is any task, a tar archive of all follows the reply."""


@dataclass(frozen=True)
class ImportQueue(QueueRequest[int], operation="import"):
    """Add the tasks of the archive that follows, but none whose id is known. Say how many are held."""

    is_only_copy: bool  # no other queue can have run the waiting tasks, so they need not be held


@dataclass(frozen=True)
class PurgeTasks(QueueRequest[None], operation="purge"):
    text: str
