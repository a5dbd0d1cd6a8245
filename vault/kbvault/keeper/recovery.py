"""Undoing: back to a point in time, back from deletion, or without one agent's changes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from kbvault.keeper import rules
from kbvault.keeper.editor import Editor
from kbvault.keeper.git import Git, blob_id
from kbvault.keeper.history import Author, Change, Commit
from kbvault.keeper.merge import merge

# Deletions closer together than this belong to one event, such as an `rm -rf` over NFS.
BURST_SECONDS = 60


@dataclass
class Outcome:
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    conflicts: list[dict[str, str]] = field(default_factory=list)

    def conflict(self, path: str, reason: str) -> None:
        self.conflicts.append({"path": path, "reason": reason})


def is_within(path: str, scope: str) -> bool:
    return not scope or path == scope or path.startswith(scope + "/")


def deleted_notes(
    log: Iterable[Commit], present: set[str], scope: str, *, last_burst: bool
) -> dict[str, str]:
    """The last version of each note that is gone, and was not merely moved. `log` is newest first."""
    deleted: dict[str, str] = {}
    previous = None
    for commit in log:
        if last_burst and previous is not None and previous - commit.time > BURST_SECONDS:
            break
        moved_to = {c.new for c in commit.changes if c.old is None and c.path in present and not scope}
        for path, old, new in commit.changes:
            if old and not new and path not in present and is_within(path, scope) and old not in moved_to:
                deleted.setdefault(path, old)
                previous = commit.time
    return deleted


def restore(editor: Editor, git: Git, wanted: Mapping[str, str | None], *, dry_run: bool) -> Outcome:
    """Make each path hold its blob, or nothing."""
    outcome = Outcome()
    for path in sorted(path for path, blob in wanted.items() if blob is None):
        if editor.read(path) is not None:
            _apply(editor, outcome, path, None, dry_run)
    differing = {
        path: blob
        for path, blob in sorted(wanted.items())
        if blob and ((current := editor.read(path)) is None or blob_id(current) != blob)
    }
    for path, content in zip(differing, git.blobs(differing.values()), strict=True):
        if content is None:
            outcome.conflict(path, "the history has lost this version")
        else:
            _apply(editor, outcome, path, content, dry_run)
    return outcome


def revert(
    editor: Editor, git: Git, log: list[Commit], is_undone: Callable[[Author], bool], *, dry_run: bool
) -> Outcome:
    """Undo some authors' changes and keep the others'. A note in conflict is left as it is."""
    outcome = Outcome()
    notes = _changes_to_undo(log, is_undone)
    # Notes that these authors made come first: removing them makes room, and frees their names.
    for path in sorted(notes, key=lambda path: (notes[path][0][-1].old is not None, path)):
        changes, others = notes[path]
        current = content = editor.read(path)
        try:
            for change in changes:
                content = _undo(git, change, content)
        except _Conflict:
            outcome.conflict(
                path, f"the same lines were changed later by {', '.join(sorted(others)) or 'others'}"
            )
            continue
        if content != current:
            _apply(editor, outcome, path, content, dry_run)
    return outcome


class _Conflict(Exception):
    pass


def _changes_to_undo(
    log: list[Commit], is_undone: Callable[[Author], bool]
) -> dict[str, tuple[list[Change], set[str]]]:
    """For each note: its runs of changes to undo, newest first, and who else changed it after them."""
    notes: dict[str, tuple[list[Change], set[str]]] = {}
    later: dict[str, set[str]] = {}
    in_run: set[str] = set()
    for commit in log:
        undone = is_undone(commit.author)
        for change in commit.changes:
            if not undone:
                later.setdefault(change.path, set()).add(commit.author.name or "an unknown author")
                in_run.discard(change.path)
                continue
            runs, others = notes.setdefault(change.path, ([], set()))
            others |= later.get(change.path, set())
            if change.path in in_run:
                runs[-1] = runs[-1]._replace(old=change.old)
            else:
                runs.append(change)
                in_run.add(change.path)
    return notes


def _undo(git: Git, change: Change, current: bytes | None) -> bytes | None:
    current_blob = None if current is None else blob_id(current)
    if change.old in (current_blob, change.new):
        return current
    before = git.blob(change.old) if change.old else None
    if current_blob == change.new:
        return before
    after = git.blob(change.new) if change.new else None
    if current is None or after is None or (merged := merge(after, before or b"", current)) is None:
        raise _Conflict
    return merged if merged or before is not None else None


def _apply(editor: Editor, outcome: Outcome, path: str, content: bytes | None, dry_run: bool) -> None:
    if problem := rules.note_problem(path, content):
        outcome.conflict(path, problem)
        return
    try:
        if not dry_run:
            editor.put(path, content)
    except OSError as error:
        outcome.conflict(path, error.strerror or str(error))
    else:
        (outcome.removed if content is None else outcome.written).append(path)
