"""Undoing one agent's changes, wherever its text has gone since, and keeping everyone else's."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress

from kbnode.keeper.sandbox.history.commits import Author, Commit
from kbnode.keeper.sandbox.history.live_notes import LiveNotes
from kbnode.keeper.sandbox.history.provenance import Deletion, Provenance, Trail, count_lines, line_key
from kbnode.keeper.sandbox.history.recovery import Notes, Undone
from kbvault.markdown.merge import merge
from kbvault.store import policy
from kbvault.store.git import Git, blob_id
from kbwire.keeper.messages import BlobChange

_STRANDED = "it holds other authors' lines, which were moved here and cannot be put back where they were"
_UNFOLLOWED = "there is too much text to follow, and {} may have moved some of it to another note"


class _Conflict(Exception):
    pass


class Undoing:
    def __init__(
        self, git: Git, live: LiveNotes, notes: Notes, log: list[Commit], is_undone: Callable[[Author], bool]
    ) -> None:
        self._git = git
        self._live = live
        self._notes = notes
        self._found = Provenance(git, log, is_undone)
        self._outcome = Undone()
        self.unattributed: list[str] = []

    def run(self, amend: Callable[[str, bytes], None] | None = None) -> Undone:
        """Undo the changes. `amend` is told what is left of each deleted note that held some."""
        trash = defaultdict(list)
        for path in self._live.trashed() if self._found.deletions else ():
            trash[path.split("/", 2)[-1]].append(path)
        with self._git.blob_reader() as self._read:
            stranded = self._stranded_lines()
            # Notes that these authors made come first: removing them makes room, and frees their names.
            for trail in sorted(self._found.trails.values(), key=lambda one: (not _is_made(one), one.path)):
                self._undo_in_note(trail, stranded)
            for deletion in self._found.deletions:
                content = self._undo_in_deleted(deletion, trash[deletion.trail.path])
                if amend and deletion.latest and content is not None:
                    amend(deletion.trail.path, content)
        return self._outcome

    def _stranded_lines(self) -> set[str]:
        """Find the lines that were moved, and that undoing would take out without putting them back."""
        moved = self._found.moved
        results = []
        for trail in self._found.trails.values() if moved else ():
            content = current = self._notes.read(trail.path)
            with suppress(_Conflict):
                content = self._without_changes(trail, current)
            held = moved.intersection(_keys(content))
            results.append((held, moved.intersection(_keys(current)) - held))
        stranded: set[str] = set()
        # A note that stays as it is for their sake gets none of its own lines back either.
        while more := moved.difference(
            stranded, *(held for held, out in results if out.isdisjoint(stranded))
        ):
            stranded |= more
        return stranded

    def _undo_in_note(self, trail: Trail, stranded: set[str]) -> None:
        """A note in conflict is left as it is."""
        current = self._notes.read(trail.path)
        try:
            content = self._without_changes(trail, current)
        except _Conflict:
            self._outcome.conflict(trail.path, f"the same lines were changed later by {_others(trail)}")
            return
        if stranded and not stranded.isdisjoint(_keys(current).keys() - _keys(content).keys()):
            self._outcome.conflict(trail.path, _STRANDED)
            return
        if content != current:
            if problem := _new_problem(trail, current, content):
                self._outcome.conflict(trail.path, problem)
                return
            self._put(trail, trail.path, content)
        if trail.too_long and trail.others:
            self._outcome.conflict(trail.path, _UNFOLLOWED.format(_others(trail)))
        elif trail.copied and not trail.copied.isdisjoint(_keys(content)):
            self._outcome.conflict(trail.path, "another author copied some of the lines here, and they stay")

    def _undo_in_deleted(self, deletion: Deletion, in_trash: list[str]) -> bytes | None:
        """Clear the note's copies in the trash. Returns what is left of it, or None if that is all of it."""
        trail = deletion.trail
        last = self._read(trail.blob) if trail.blob else None
        try:
            content = self._without_changes(trail, last)
            is_clear = trail.only_added and not trail.too_long
        except _Conflict:
            content, is_clear = _without_lines(last or b"", trail.written), False
        if deletion.final and not is_clear:
            who = deletion.author.name or "an unknown author"
            self._outcome.conflict(trail.path, f"the note was later deleted, or moved and changed, by {who}")
        if (content or b"") == (last or b""):
            return None
        for path in in_trash:
            if self._notes.read(path) == last:
                self._put(trail, path, content)
        return content or b""

    def _put(self, trail: Trail, path: str, content: bytes | None) -> None:
        self._outcome.put(self._notes, path, content)
        if trail.unattributed:
            self.unattributed.append(path)

    def _without_changes(self, trail: Trail, current: bytes | None) -> bytes | None:
        if trail.reworded:
            raise _Conflict
        content = current
        try:
            for change in reversed(trail.runs):
                content = self._without_change(change, content)
        except _Conflict:
            # Lines that were only added can be picked out, however the note has been rearranged.
            if not trail.only_added or trail.replaced or trail.too_long:
                raise
            content = current
        if content is None or not trail.written:
            return content
        others = _keys(current) - trail.written
        content = _without_lines(content, (_keys(content) - others) & trail.written)
        return None if _is_made(trail) and not content.strip() else content

    def _without_change(self, change: BlobChange, current: bytes | None) -> bytes | None:
        current_blob = None if current is None else blob_id(current)
        if change.old in (current_blob, change.new):
            return current
        before = self._read(change.old) if change.old else None
        if current_blob == change.new:
            return before
        after = self._read(change.new) if change.new else None
        if current is None or after is None or (merged := merge(after, before or b"", current)) is None:
            raise _Conflict
        return merged if merged or before is not None else None


def _new_problem(trail: Trail, current: bytes | None, content: bytes | None) -> str | None:
    """Why the result cannot be written. Text that the history accepted is not judged by stricter rules."""
    if content is None:
        return None
    problem = None if blob_id(content) in {run.old for run in trail.runs} else policy.content_problem(content)
    if problem and problem != policy.content_problem(current or b""):
        return problem
    return policy.note_problem(trail.path, None)


def _is_made(trail: Trail) -> bool:
    return bool(trail.runs) and trail.runs[0].old is None


def _others(trail: Trail) -> str:
    return ", ".join(sorted(trail.others)) or "others"


def _keys(content: bytes | None) -> Counter[str]:
    return count_lines(Counter((content or b"").splitlines()).items())


def _without_lines(content: bytes, unwanted: Counter[str]) -> bytes:
    """Of lines that are alike, such as code fences, those nearest to the other unwanted lines go."""
    lines = content.splitlines(keepends=True)
    places = defaultdict(list)
    for number, line in enumerate(lines if unwanted else ()):
        if (key := line_key(line)) in unwanted:
            places[key].append(number)
    sure = sorted(number for key, found in places.items() if len(found) <= unwanted[key] for number in found)

    def distance(number: int) -> tuple[int, int]:
        at = bisect_left(sure, number)
        return min((abs(number - near) for near in sure[max(at - 1, 0) : at + 1]), default=0), -number

    gone = {
        number for key, found in places.items() for number in sorted(found, key=distance)[: unwanted[key]]
    }
    return b"".join(line for number, line in enumerate(lines) if number not in gone)
