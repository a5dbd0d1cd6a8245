"""Works out from the history who gave each rating, in what order, and to which note.

A line says what its writer likes, so its name and date are believed only where the operator imported it, or
where it is older than this record.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from kbnode.keeper.sandbox.history.commits import Commit
from kbvault.markdown.encoding import decode
from kbvault.markdown.ratings import Rating, Voice, is_ratings_note, line_key, minute_of, ratings_in
from kbvault.markdown.resolve import Resolver, link_key, link_keys
from kbvault.store.git import EMPTY_BLOB
from kbwire.keeper.messages import BlobChange

_MOVE_SECONDS = 60  # within which the two halves of a move, and the mending of its links, are recorded
# A flood must not take the keeper past its memory limit.
MOST_LINES_OF_AN_AUTHOR = 50_000
_MOST_REMEMBERED = 50_000
_MOST_CLAIMS = 50


@dataclass(eq=False, slots=True)
class _Note:
    """One path, from the time that it was taken until it was left."""

    path: str
    born: int
    died: int | None = None
    heir: "_Note | None" = None  # its very text, moved or brought back

    @property
    def latest(self) -> "_Note":
        note = self
        while note.heir:
            note = note.heir
        return note

    def became(self, other: "_Note") -> bool:
        """A move may change the text too. A new note under the same name is no move."""
        last = self.latest
        if last is other.latest:
            return True
        return (
            last.died is not None and abs(last.died - other.born) <= _MOVE_SECONDS and last.path != other.path
        )


@dataclass(slots=True)
class _Claim:
    """Someone wrote a line, when its link led to this note."""

    author: str  # empty if unknown
    time: str
    order: int
    note: _Note | None = None


# A line's claims, oldest first. It gains one whenever someone copies it or changes its link.
_Line = tuple[_Claim, ...]


def concerns_ratings(commit: Commit, change: BlobChange) -> bool:
    """Check whether the ledger needs a change. Most are edits, which it does not."""
    return not (change.old and change.new) or _restores(commit) or is_ratings_note(change.path)


def _restores(commit: Commit) -> bool:
    return commit.author.is_revert or commit.author.action == "Restore"


class RatingLedger:
    """Takes commits, oldest first.

    `published` has the earlier verdicts, for the lines of which the history no longer has the writing.
    Lines of no known author are believed if they were recorded before `since`.
    """

    def __init__(self, published: Mapping[str, Voice], since: float) -> None:
        self.since = since
        self._published = published
        self._notes: dict[str, _Note] = {}
        self._named: dict[str, set[str]] = defaultdict(set)
        self._first_held: dict[str, _Note] = {}  # by blob
        self._last_held: dict[str, _Note] = {}  # by blob, and by path and blob
        self._last_at: dict[str, _Note] = {}
        self._lines: dict[tuple[str, Rating], list[_Line]] = {}
        self._remembered: OrderedDict[Rating, _Line] = OrderedDict()
        self._awaiting: dict[str, list[tuple[_Claim, str, str, float]]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._order = 0

    def take(self, commit: Commit, read: Callable[[str], bytes | None]) -> None:
        for path, old, new in sorted(commit.changes, key=lambda change: change.new is not None):
            is_swapped = _restores(commit) and f"{path}\0{new}" in self._last_held
            if old and (not new or is_swapped):
                self._leave(path, old, commit)
            if new and (not old or is_swapped):
                self._arrive(path, new, commit)
        for change in commit.changes:
            if is_ratings_note(change.path):
                old_lines, new_lines = (
                    decode((blob and read(blob)) or b"").text.splitlines() for blob in change[1:]
                )
                self._change_lines(change.path, old_lines, new_lines, commit)

    def voices(self) -> list[Voice]:
        """Say for whom each line counts, oldest first."""
        resolver, ordered = self._resolver(), []
        for (source, rating), lines in self._lines.items():
            note = self._notes.get(resolver.resolve(rating.target, source) or "")
            for repeat, line in enumerate(lines):
                claim = _first_claim(line, note) or _Claim("", "", 0)
                ordered.append(
                    (claim.order, Voice(line_key(source, rating, repeat), claim.author, claim.time))
                )
        return [voice for _order, voice in sorted(ordered)]

    def _resolver(self) -> Resolver:
        return Resolver(lambda key: self._named.get(key, ()))

    def _leave(self, path: str, blob: str, commit: Commit) -> None:
        if (note := self._notes.pop(path, None)) is None:
            return
        self._named[link_key(path)].discard(path)
        note.died = commit.time
        self._last_at[path] = self._last_held[blob] = self._last_held[f"{path}\0{blob}"] = note
        copy = self._first_held.get(blob)  # the two halves of a move are recorded in either order
        if copy and copy.died is None and note.born <= copy.born >= commit.time - _MOVE_SECONDS:
            note.heir = copy

    def _arrive(self, path: str, blob: str, commit: Commit) -> None:
        self._notes[path] = note = _Note(path, commit.time)
        self._named[link_key(path)].add(path)
        former = self._last_held.get(f"{path}\0{blob}")
        if blob != EMPTY_BLOB:
            self._first_held[blob] = note
            former = former or self._last_held.get(blob)
        if former is None and _restores(commit):
            former = self._last_at.get(path)
        if former and former.latest.died is not None:
            former.latest.heir = note
        for key in link_keys(path):
            for claim, target, source, until in self._awaiting.pop(key, ()):
                if commit.time <= until:
                    self._bind(claim, target, source, until)

    def _bind(self, claim: _Claim, target: str, source: str, until: float) -> None:
        """A line may be recorded just before the note that it rates."""
        claim.note = self._notes.get(self._resolver().resolve(target, source) or "")
        if claim.note is None and len(self._awaiting) < _MOST_REMEMBERED:
            self._awaiting[link_key(target)].append((claim, target, source, until))

    def _change_lines(self, source: str, old: list[str], new: list[str], commit: Commit) -> None:
        # A line that comes as one goes, with only another link, is what a move leaves.
        relinked: dict[Rating, deque[_Line]] = defaultdict(deque)
        for rating in _ratings_beyond(old, new):
            if lines := self._lines.get((source, rating)):
                relinked[rating._replace(target="")].append(line := lines.pop())
                self._counts[line[-1].author] -= 1
                if not lines:
                    del self._lines[source, rating]
        for rating in _ratings_beyond(new, old):
            waiting = relinked.get(rating._replace(target=""))
            line = self._line(source, rating, commit, waiting.popleft() if waiting else ())
            if self._counts[line[-1].author] < MOST_LINES_OF_AN_AUTHOR:
                self._counts[line[-1].author] += 1
                self._lines.setdefault((source, rating), []).append(line)
                self._remembered[rating] = line
                if len(self._remembered) > _MOST_REMEMBERED:
                    self._remembered.popitem(last=False)

    def _line(self, source: str, rating: Rating, commit: Commit, former: _Line) -> _Line:
        writer, known = commit.author.name, self._remembered.get(rating, ())
        if known and writer.startswith("kbfleet:"):
            return known  # put back
        if known and not former and writer not in (rating.agent, known[0].author):
            former = known  # copied
        self._order += 1
        claim = self._claim(source, rating, commit)
        if former and (former[-1].note or former[-1].author != claim.author):
            claim.author = ""  # mending or copying a line is no opinion, but for a typo in one's own link
        is_import = commit.author.action == "Import"
        self._bind(claim, rating.target, source, commit.time + (86400 if is_import else _MOVE_SECONDS))
        return (*former[-_MOST_CLAIMS:], claim)

    def _claim(self, source: str, rating: Rating, commit: Commit) -> _Claim:
        writer, recorded = commit.author.name, minute_of(commit.time)
        if writer and not writer.startswith("kbfleet:"):
            return _Claim(writer, recorded, self._order)
        key = line_key(source, rating, len(self._lines.get((source, rating), ())))
        is_import = commit.author.action == "Import"
        if not is_import and (voice := self._published.get(key)):
            return _Claim(voice.author, voice.time, self._order)
        if is_import or commit.time < self.since:
            return _Claim(rating.agent, min(rating.time, recorded), self._order)
        return _Claim("", recorded, self._order)


def _first_claim(line: _Line, note: _Note | None) -> _Claim | None:
    """The oldest claim from which the line has rated this one note all along."""
    first = None
    for claim in reversed(line):
        if not (note and claim.note and claim.note.became(note)):
            break
        first, note = claim, claim.note
    return first


def _ratings_beyond(lines: list[str], others: list[str]) -> Iterator[Rating]:
    """The ratings among the lines that `others` does not have, or has fewer times."""
    left = Counter(others)
    for line in lines:
        if left[line]:
            left[line] -= 1
        else:
            yield from ratings_in(line)
