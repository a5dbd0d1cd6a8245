"""All that the node records of one task."""

import secrets
import time
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from kbwire.records import VersionedRecord
from kbwire.tasks.messages import AgentTask
from kbwire.tasks.orders import InputPart, Outcome, Repository, ResultPart

State = Literal["queued", "held", "running"] | Outcome


@dataclass
class StoredTask(VersionedRecord):
    id: str
    agent: str  # empty until one takes it, if it names none
    title: str
    prompt: str  # until it ends
    timeout: int
    digest: str = ""
    resume: str = ""
    budget: int | None = None
    repository: Repository | None = None
    schedule: str = ""
    # Names its folder, and stands for it before a VM and the gateway.
    key: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] = field(
        default_factory=lambda: secrets.token_hex(16)
    )
    state: State = "queued"
    started: int = field(default_factory=lambda: int(time.time()))
    began: int | None = None
    ended: int | None = None
    uid: int = 0  # of the agent that took it,
    boot: str = ""  # and the boot of its VM
    is_cancelled: bool = False
    inputs: dict[InputPart, int] = field(default_factory=dict)  # the sizes of the files in its folder
    results: dict[ResultPart, int] = field(default_factory=dict)
    summary: str = ""  # the start of its answer
    tokens: int = 0
    is_counted: bool = False  # the tokens are final
    recorded: Literal["", "start", "end"] = ""  # how much of it the keeper has
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    without_vault: bool = False
    commit: str = ""
    notices: tuple[str, ...] = ()
    changes: tuple[tuple[int, str, str], ...] = ()  # each a stamp, its agent then, and its new state

    @property
    def size(self) -> int:
        """What it takes of its workspace's room."""
        texts = (self.prompt + self.summary).encode(errors="replace")
        return len(texts) + sum(self.inputs.values()) + sum(self.results.values())

    @property
    def is_settled(self) -> bool:
        """Whether there is nothing to ask of the gateway, or to tell the keeper."""
        if self.began is None:
            return True
        return (self.recorded == "end" and self.is_counted) if self.ended else bool(self.recorded)

    def shown(self) -> AgentTask:
        return AgentTask(
            self.id,
            self.agent,
            self.title,
            self.state,
            self.started,
            self.ended,
            self.tokens,
            self.summary,
            self.read,
            self.written,
            self.without_vault,
            self.began,
            self.commit,
            {str(part): size for part, size in self.results.items()},
            self.notices,
        )
