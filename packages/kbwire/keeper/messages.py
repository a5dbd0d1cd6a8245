"""Every request that a keeper takes, with the type of its reply.

Times are seconds since the epoch, by the node's clock. A keeper serves only callers of its own release
(`release.py`), so every field is on the wire, and no other.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import StrictBool
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

from kbwire.keeper.workspace import Entrance
from kbwire.records import Binary
from kbwire.requests import Reply, WireRequest
from kbwire.tasks.messages import AgentTask

Point = int | str  # a time, or the id of a version
VERSION_ID = re.compile(r"[0-9a-f]{7,40}(?:\^|~[0-9]{1,6})?")


@dataclass(frozen=True)
class KeeperRequest(WireRequest[Reply]):
    server: ClassVar[str] = "keeper"
    kinds: ClassVar[dict[str, Any]] = {}


@dataclass(frozen=True)
class Body:
    """Announces the bytes that follow a reply."""

    size: int


class KeeperStatus(TypedDict):
    """It is also saved in `status.json`, where `kbfleet status` reads it."""

    updated: int
    started: int
    swept: int
    notes: int
    journal: bool
    active_agents: list[str]
    vault: dict[str, int]
    history: dict[str, Any]
    quarantine: dict[str, int]
    deletions: dict[str, Any]
    backup: dict[str, Any] | None
    warnings: list[str]


class GetStatus(KeeperRequest[KeeperStatus], operation="status"):
    pass


class BlobChange(NamedTuple):
    """Blob ids of a note before and after; None where it did not exist."""

    path: str
    old: str | None
    new: str | None


class LoggedCommit(NamedTuple):
    id: str
    time: int
    name: str  # of its author
    evidence: Literal["proven", "claimed", "unknown"]
    action: str
    changes: Sequence[BlobChange]


@dataclass(frozen=True)
class Log(KeeperRequest[list[LoggedCommit]], operation="log"):
    path: str = ""
    author: str = ""
    since: int | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Diff(KeeperRequest[Body], operation="diff"):
    """Get a unified diff from one point to another, or to now. With no first point, the latest change."""

    path: str = ""
    since: Point | None = None
    until: Point | None = None


@dataclass(frozen=True)
class Conflict:
    path: str
    reason: str


@dataclass(frozen=True)
class UndoResult:
    """What a restore or a revert did, or with `dry_run` would do."""

    written: tuple[str, ...]
    removed: tuple[str, ...]
    conflicts: tuple[Conflict, ...]
    complete: bool  # False if there are conflicts, or if changes with no author were kept
    unknown_kept: int  # changes of the period that a revert left because they have no author
    unattributed: tuple[str, ...]  # notes in which it undid changes that have no author
    diff: str  # of a dry run
    saved_as: str  # the version that a full history made of the text that this replaced; usually empty


@dataclass(frozen=True)
class Restore(KeeperRequest[UndoResult], operation="restore"):
    """Go back to `at`. With none, bring back the notes deleted since `since`, or by the latest deletion."""

    dry_run: StrictBool
    path: str = ""
    at: Point | None = None
    since: int | None = None


@dataclass(frozen=True)
class Revert(KeeperRequest[UndoResult], operation="revert"):
    agent: str
    since: int
    include_unknown: StrictBool
    dry_run: StrictBool


@dataclass(frozen=True)
class Pruned:
    folded: int  # commits
    size: int  # of the history now


@dataclass(frozen=True)
class Prune(KeeperRequest[Pruned], operation="prune"):
    before: int


@dataclass(frozen=True)
class PurgeResult:
    notes: int
    versions: int
    quarantined: int


@dataclass(frozen=True)
class Purge(KeeperRequest[PurgeResult], operation="purge"):
    text: str = ""
    path: str = ""


ItemKind = Literal["file", "folder", "link", "special"]


@dataclass(frozen=True)
class QuarantinedItem:
    id: str
    time: int
    path: str  # chosen by a guest: it may hold any character
    reason: str
    kind: ItemKind  # a folder is kept as a tar archive, and of a link its target
    owner: str  # the agent that made it, who may not be the last to have changed it
    size: int = 0
    truncated: bool = False


class ListQuarantine(KeeperRequest[list[QuarantinedItem]], operation="quarantine"):
    pass


@dataclass(frozen=True)
class ReadQuarantined(KeeperRequest[QuarantinedItem], operation="quarantined"):
    """Get an item. Its bytes follow the reply."""

    id: str


@dataclass(frozen=True)
class PutBack:
    path: str
    exempt_from: str | None  # the rule that the file still breaks


@dataclass(frozen=True)
class ReleaseQuarantined(KeeperRequest[PutBack], operation="release"):
    id: str
    path: str = ""
    replace: StrictBool = False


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


@dataclass(frozen=True)
class RecordTask(KeeperRequest[TaskEntry], operation="task"):
    id: str
    event: Literal["start", "finish"]
    agent: str
    title: str
    outcome: str = ""
    summary: str = ""


@dataclass(frozen=True)
class NoteLinks:
    read: tuple[str, ...] = ()
    written: tuple[str, ...] = ()


@dataclass(frozen=True)
class RecordRun(KeeperRequest[NoteLinks], operation="task-run"):
    """Record the start of a task of the queue and, if it has one, its end. A repeat adds nothing."""

    task: AgentTask
    timeout: int
    digest: str


@dataclass(frozen=True)
class RecordedTask:
    task: AgentTask
    digest: str


@dataclass(frozen=True)
class FindTask(KeeperRequest[RecordedTask | None], operation="find-task"):
    id: str


@dataclass(frozen=True)
class ListTasks(KeeperRequest[list[AgentTask]], operation="tasks"):
    limit: int | None = None


class UsageRecord(NamedTuple):
    """A spool record, with the node's time and the agent that the spool file's owner names."""

    time: int
    agent: str
    session: str
    event: str
    path: str = ""
    old_path: str = ""
    query: str = ""
    hits: int = 0
    signature: str = ""
    match: str = ""
    fix: str = ""


@dataclass(frozen=True)
class DisputedNote:
    """A note whose present text some agent's latest rating calls failed or outdated."""

    path: str
    worked: int
    failed: int
    outdated: int
    objection: str


@dataclass(frozen=True)
class Usage:
    uses: list[UsageRecord]
    agents: list[str]
    queries: bool  # whether the workspace records them
    disputed: list[DisputedNote]


@dataclass(frozen=True)
class GetUsage(KeeperRequest[Usage], operation="usage"):
    since: int


class GetNotes(KeeperRequest[None], operation="notes"):
    """Get all notes, the platform's too. A tar archive follows the reply."""


class TakeBackup(KeeperRequest[Body], operation="backup"):
    any_release = True  # so that a vault can be backed up just before its upgrade


@dataclass(frozen=True)
class LoadedBackup:
    notes: int
    head: str | None
    left_out: dict[str, str]  # the reason, by path


@dataclass(frozen=True)
class LoadBackup(KeeperRequest[LoadedBackup], operation="load-backup"):
    """Load the backup that follows the request."""

    replace: StrictBool


@dataclass(frozen=True)
class ReportBackup(KeeperRequest[None], operation="backup-done"):
    error: str  # empty if the scheduled backup succeeded
    place: str = ""  # a storage with its folder, or a restic repository
    outlives_node: StrictBool = False
    passed_over: str = ""  # why a better storage was not used
    empty: StrictBool = False  # the vault had nothing to back up


@dataclass(frozen=True)
class Heads:
    main: str | None
    platform: str | None
    full: bool
    standard_folders: Sequence[str]  # `skills`, `fixes` and their like, as this vault names them
    entrances: Sequence[Entrance] = ()  # where to look for the vault once it has left this node


@dataclass(frozen=True)
class GetHeads(KeeperRequest[Heads], operation="heads"):
    """Get the commits to fetch. Every sync begins with it."""

    # Hurrying costs a fresh deletion its author's claim, so a sync that keeps polling does not ask for it.
    hurry: StrictBool = False


@dataclass(frozen=True)
class FindAbsentFolders(KeeperRequest[list[str]], operation="absent-folders"):
    """Ask which of these folders the vault lacks. Git cannot tell them from empty ones."""

    folders: Sequence[str]


@dataclass(frozen=True)
class FindForgotten(KeeperRequest[list[str]], operation="forgotten"):
    """Ask which of these versions a purge, a prune or a loaded backup has taken out of the history."""

    blobs: Sequence[str]


@dataclass(frozen=True)
class FindPastVersions(KeeperRequest[list[str]], operation="past-versions"):
    """Ask which of these paths have held their blob at some time in the history."""

    blobs: dict[str, str]  # by path


class Fetch(KeeperRequest[None], operation="fetch"):
    """Hand the connection to `git upload-pack`. All that follows the operation's name is Git's."""


class Upload(NamedTuple):
    path: str
    base: str | None  # the blob that the vault must still hold; None for a new note
    content: Binary | None  # None deletes the note


@dataclass(frozen=True)
class Submitted:
    refused: dict[str, str]  # the reason, by path


@dataclass(frozen=True)
class Submit(KeeperRequest[Submitted], operation="submit"):
    changes: Sequence[Upload]


@dataclass(frozen=True)
class Rename(KeeperRequest[Submitted], operation="rename"):
    """Rename notes or folders, each whole or not at all. A refusal is listed under the new path."""

    new_paths: dict[str, str]  # by old path
