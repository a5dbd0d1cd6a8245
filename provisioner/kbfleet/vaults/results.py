"""The values that `Vaults` and `Tasks` return. Times are seconds since the epoch, by the host's clock."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class NoteChange:
    path: str
    kind: Literal["added", "changed", "deleted"]


@dataclass(frozen=True)
class Version:
    """One commit of a vault's history."""

    id: str
    time: int
    author: str  # an agent, `person:NAME`, `kbfleet:operator` or `kbfleet:keeper`; empty if unknown
    evidence: Literal["proven", "claimed", "unknown"]
    action: str
    changes: tuple[NoteChange, ...]


@dataclass(frozen=True)
class Conflict:
    path: str
    reason: str


@dataclass(frozen=True)
class Outcome:
    """What a restore or a revert did, or with `dry_run` would do."""

    written: tuple[str, ...]
    removed: tuple[str, ...]
    conflicts: tuple[Conflict, ...]
    unknown_kept: int = 0  # changes of the period that a revert left because they have no author
    unattributed: tuple[str, ...] = ()  # notes in which it undid changes that have no author
    diff: str = ""  # of a dry run


@dataclass(frozen=True)
class QuarantinedItem:
    id: str
    time: int
    path: str  # chosen by a guest: it may hold any character
    reason: str
    kind: Literal["file", "folder", "link", "special"]
    owner: str  # the agent that made it, who may not be the last to have changed it
    size: int
    truncated: bool


@dataclass(frozen=True)
class PurgeResult:
    notes: int
    versions: int
    quarantined: int


@dataclass(frozen=True)
class LeftOut:
    path: str
    reason: str


@dataclass(frozen=True)
class ImportResult:
    imported: tuple[str, ...]
    left_out: tuple[LeftOut, ...]


@dataclass(frozen=True)
class BackupResult:
    file: Path
    notes: int
    head: str | None  # the history's latest version
    left_out: tuple[LeftOut, ...] = ()


@dataclass(frozen=True)
class TaskEntry:
    id: str
    event: Literal["start", "finish"]
    time: int
    agent: str
    title: str
    outcome: str
    summary: str
    added: bool  # False when an earlier call had already recorded it
