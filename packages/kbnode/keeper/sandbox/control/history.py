"""The operations that read the history, or undo with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO

from kbnode.keeper.filesystem.prepare import prepare_vault
from kbnode.keeper.sandbox.control.editor import Editing, Editor
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.history import recovery, retention
from kbnode.keeper.sandbox.history.commits import (
    MIXED,
    Author,
    Commit,
    Evidence,
    History,
    amending_author,
    operator_author,
)
from kbnode.keeper.sandbox.history.live_notes import LiveNotes
from kbnode.keeper.sandbox.history.preview import Preview
from kbnode.keeper.sandbox.history.recovery import Notes, Undone
from kbnode.keeper.sandbox.history.revert import Undoing
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.workspace import Workspace
from kbvault.store import policy
from kbwire.errors import Refused
from kbwire.keeper.messages import Diff, Log, LoggedCommit, Prune, Pruned, Restore, Revert, UndoResult

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
UNATTRIBUTED_MARK = (
    "# The changes below have no known author. They are undone because of --include-unknown.\n"
)
_MIXED = "writers followed each other too closely to tell whose lines are whose; see --include-unknown"
_UNRECORDED = "it changed while the history was full, so nothing says who wrote what"
_RELEASED = "it was released from quarantine, so the history could not bring it back; move it away first"


@dataclass
class HistoryOperations:
    workspace: Workspace
    history: History
    tracked: TrackedNotes
    guard: Guard
    editing: Editing
    notes: LiveNotes

    def log(self, request: Log) -> list[LoggedCommit]:
        self.guard.catch_up()
        commits = self.history.log(
            path=request.path, since=request.since, author=request.author, limit=request.limit
        )
        return [
            LoggedCommit(c.id, c.time, c.author.name, c.author.evidence.value, c.author.action, c.changes)
            for c in commits
        ]

    def diff(self, request: Diff, output: IO[bytes]) -> None:
        self.guard.catch_up()
        history, scope = self.history, ["--", request.path] if request.path else []
        end = history.head() if request.until is None else history.commit_at(request.until)
        if request.since is not None:
            start = history.commit_at(request.since)
        else:
            end = end and history.git.run("rev-list", "-1", end, *scope).decode().strip()
            start = history.git.resolve(f"{end}~1") if end else None
        history.git.stream("diff", "--text", start or _EMPTY_TREE, end or _EMPTY_TREE, *scope, sink=output)

    def prune(self, request: Prune) -> Pruned:
        self.guard.catch_up()
        folded = retention.forget_before(self.history, request.before)
        self.guard.use_freed_room()
        return Pruned(folded, self.history.git.size())

    def restore(self, request: Restore) -> UndoResult:
        git, scope = self.history.git, request.path
        with self.editing.as_author(operator_author("Restore"), insist=True) as editor:
            # A released file is in no version, so removing or replacing it could not be undone.
            paths = set(self.notes.paths())
            released = {path for path in paths if self._is_released(editor, path)}
            wanted = dict(self._wanted(request, paths - released))
            if scope and not wanted and not self.history.log(path=scope, limit=1):
                raise Refused(f"The history has no note or folder {scope!r}.", "See `kbfleet vault log`.")
            spared = [path for path in sorted(released) if wanted.pop(path, None)]

            def undo(notes: Notes) -> Undone:
                return recovery.restore(notes, git, wanted)

            saved_as = "" if request.dry_run else self._save_replaced(editor, undo)
            preview = Preview(editor)
            undone = undo(preview if request.dry_run else editor)
            for path in spared:
                undone.conflict(path, _RELEASED)
            if not scope and not request.dry_run:
                prepare_vault(self.workspace, self.notes.vault)
            return undone.result(preview.diff(git, self.workspace.state), saved_as)

    def revert(self, request: Revert) -> UndoResult:
        agent, git, scratch = request.agent, self.history.git, self.workspace.state

        def is_undone(author: Author) -> bool:
            return request.include_unknown if author.evidence == Evidence.UNKNOWN else author.name == agent

        def amend(path: str, content: bytes) -> None:
            if path in self.tracked.blobs:  # this revert has just removed a later note of that name
                self.guard.catch_up()
            self.tracked.amend_deletion(path, content, amending_author(agent))

        known = [known.name for known in (*self.workspace.agents, *self.workspace.former_agents)]
        if agent not in known and not (agent and self.history.log(author=agent, limit=1)):
            raise Refused(
                f"{self.workspace.name} never had an agent {agent!r}.", f"It has: {', '.join(known)}."
            )
        with self.editing.as_author(operator_author(f"Revert {agent}"), insist=True) as editor:
            log = self.history.log(since=request.since)
            kept = [] if request.include_unknown else log
            doubts = self._doubts(editor, kept)

            def undo(notes: Notes) -> Undone:
                return Undoing(git, self.notes, notes, log, is_undone).run()

            saved_as = "" if request.dry_run else self._save_replaced(editor, undo)
            preview = Preview(editor)
            undoing = Undoing(git, self.notes, preview if request.dry_run else editor, log, is_undone)
            undone = undoing.run(None if request.dry_run else amend)
            if request.dry_run and undoing.unattributed:
                attributed = Preview(editor)
                Undoing(git, self.notes, attributed, log, lambda author: author.name == agent).run()
                diff = (
                    attributed.diff(git, scratch) + UNATTRIBUTED_MARK + preview.diff(git, scratch, attributed)
                )
            else:
                diff = preview.diff(git, scratch)
        for path in sorted(doubts.keys() - {conflict.path for conflict in undone.conflicts}):
            undone.conflict(path, doubts[path])
        unknown = sum(len(commit.changes) for commit in kept if commit.author.evidence == Evidence.UNKNOWN)
        return undone.result(diff, saved_as, unknown, undoing.unattributed)

    def _save_replaced(self, editor: Editor, undo: Callable[[Notes], Undone]) -> str:
        """Have even a full history record the notes that an undo is about to change. Returns that version."""
        if not self.tracked.is_behind:
            return ""
        rehearsal = undo(Preview(editor))
        paths = [path for path in (*rehearsal.written, *rehearsal.removed) if not policy.is_trash(path)]
        return self.tracked.record_past_cap(
            lambda: ((path, content) for path, content, _status in self.notes.read(paths))
        )

    def _wanted(self, request: Restore, present: set[str]) -> Mapping[str, str | None]:
        """Find the blob that each note should hold, or None for one that should go."""
        if request.at is None:
            log = self.history.log(since=request.since)
            return recovery.deleted_notes(log, present, request.path, last_burst=request.since is None)
        commit = self.history.commit_at(request.at)
        if commit is None:
            raise Refused("The history does not reach back to that time.", "See `kbfleet vault log`.")
        everything = {**dict.fromkeys(present), **self.history.git.tree(commit)}
        return {path: blob for path, blob in everything.items() if recovery.is_within(path, request.path)}

    def _is_released(self, editor: Editor, path: str) -> bool:
        return self.tracked.is_released(path) and self.tracked.is_released(path, editor.read(path) or b"")

    def _doubts(self, editor: Editor, log: list[Commit]) -> dict[str, str]:
        """Find the notes that may hold any agent's lines under no name, each with the reason."""
        mixed = Undoing(
            self.history.git, self.notes, Preview(editor), log, lambda author: author == MIXED
        ).run()
        paths = [*mixed.written, *mixed.removed, *(conflict.path for conflict in mixed.conflicts)]
        return dict.fromkeys(paths, _MIXED) | dict.fromkeys(self.tracked.changed_while_full(), _UNRECORDED)
