"""Going back to a point in time, or back from deletion."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kbnode.keeper.sandbox.history.commits import Commit
from kbvault.store import policy
from kbvault.store.git import EMPTY_BLOB, Git, blob_id
from kbwire.keeper.messages import Conflict, UndoResult

# Deletions closer together than this belong to one event, such as an `rm -rf` over NFS.
BURST_SECONDS = 60


class Notes(Protocol):
    """The vault, through an `Editor`, or a `Preview` of it."""

    def read(self, path: str) -> bytes | None: ...

    def put(self, path: str, content: bytes | None) -> None: ...


@dataclass
class Undone:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)

    def conflict(self, path: str, reason: str) -> None:
        self.conflicts.append(Conflict(path, reason))

    def result(
        self, diff: str, saved_as: str, unknown_kept: int = 0, unattributed: Sequence[str] = ()
    ) -> UndoResult:
        return UndoResult(
            written=tuple(self.written),
            removed=tuple(self.removed),
            conflicts=tuple(self.conflicts),
            complete=not (self.conflicts or unknown_kept),
            unknown_kept=unknown_kept,
            unattributed=tuple(unattributed),
            diff=diff,
            saved_as=saved_as,
        )

    def put(self, notes: Notes, path: str, content: bytes | None) -> None:
        """Write or remove a note, and list it as done or as in conflict."""
        try:
            notes.put(path, content)
        except OSError as error:
            self.conflict(path, error.strerror or str(error))
        else:
            (self.removed if content is None else self.written).append(path)


def is_within(path: str, scope: str) -> bool:
    return not scope or path == scope or path.startswith(scope + "/")


def deleted_notes(
    log: Iterable[Commit], present: set[str], scope: str, *, last_burst: bool
) -> dict[str, str]:
    """Find the last version of each note that is gone, less what a revert took out. `log` is newest first.

    A note that was merely moved is not gone.
    """
    deleted: dict[str, str] = {}
    amended: dict[str, str] = {}
    previous = None
    for commit in log:
        if last_burst and previous is not None and previous - commit.time > BURST_SECONDS:
            break
        moved_to = {c.new for c in commit.changes if c.old is None and c.path in present and not scope}
        for path, old, new in commit.changes:
            if not old or new or path in present or not is_within(path, scope):
                continue
            if commit.author.amends_deletion:
                if path not in deleted:
                    amended.setdefault(path, old)
            elif not commit.author.is_revert and old not in moved_to and amended.get(path) != EMPTY_BLOB:
                deleted.setdefault(path, amended.get(path, old))
                previous = commit.time
    return deleted


def restore(notes: Notes, git: Git, wanted: Mapping[str, str | None]) -> Undone:
    """Make each path hold its blob, or nothing. Text that the history accepted is not judged again."""
    outcome = Undone()
    for path in sorted(path for path, blob in wanted.items() if blob is None):
        if notes.read(path) is not None:
            outcome.put(notes, path, None)
    differing = {
        path: blob
        for path, blob in sorted(wanted.items())
        if blob and ((current := notes.read(path)) is None or blob_id(current) != blob)
    }
    for path, content in zip(differing, git.blobs(differing.values()), strict=True):
        if content is None:
            outcome.conflict(path, "the history has lost this version")
        elif problem := policy.note_problem(path, None):
            outcome.conflict(path, problem)
        else:
            outcome.put(notes, path, content)
    return outcome
