"""What passes between the task service and the worker on a VM, over HTTP.

POST /take              a `WorkRequest`. Answers an `Order`, or 204 once it is worth asking again.
GET  /tasks/KEY/PART    one of its inputs
POST /tasks/KEY/log     the log from `?offset=`, each second and even if empty. Answers a `LogReceipt`.
PUT  /tasks/KEY/PART    one of its other results. 413 if that would pass the cap.
POST /tasks/KEY/end     its `Ending`. 409 if some of the log is missing.

410 means that this VM no longer has that task, and 503 that the worker should try again.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, StrictBool

from kbwire.records import VersionedRecord
from kbwire.tasks import MAX_LINKS

Outcome = Literal["done", "failed", "timed out", "cancelled", "interrupted"]
InputPart = Literal["repo", "files"]  # a Git pack of one commit; a tar archive
ResultPart = Literal["log", "answer", "patch", "out"]  # `out` is a tar archive
LOG_PIECE_BYTES = 1 << 20
MAX_NOTICES = 10
_Line = Annotated[str, Field(max_length=1024)]


@dataclass(frozen=True)
class Repository:
    """A commit that is sent along, or a repository to clone through the gateway."""

    commit: str = ""
    service: str = ""
    path: str = ""
    ref: str = ""


@dataclass(frozen=True)
class WorkRequest(VersionedRecord):
    boot: _Line  # the kernel's boot id: only within one boot can the VM's disk tell whether a task has begun


@dataclass(frozen=True)
class Order(VersionedRecord):
    id: str
    key: str
    prompt: str
    timeout: int
    resume: str = ""  # the task whose conversation and folder it continues
    repository: Repository | None = None
    inputs: dict[InputPart, int] = field(default_factory=dict)  # their sizes
    is_from_earlier_boot: bool = False


@dataclass(frozen=True)
class LogReceipt(VersionedRecord):
    size: int  # where the next piece must begin
    is_cancelled: bool


@dataclass(frozen=True)
class Ending(VersionedRecord):
    outcome: Outcome
    log_bytes: int = 0
    notices: Annotated[tuple[_Line, ...], Field(max_length=MAX_NOTICES)] = ()
    read: Annotated[tuple[_Line, ...], Field(max_length=MAX_LINKS)] = ()
    without_vault: StrictBool = False
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}$")] = ""  # to which the patch applies
