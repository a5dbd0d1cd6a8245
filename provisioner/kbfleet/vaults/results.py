"""What `Vaults` returns, beside the keeper's own replies. Times are seconds since the epoch."""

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
    held_tasks: int = 0  # which wait for `task release`
