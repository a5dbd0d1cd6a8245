"""Follows some authors' changes through the history: across renames, and line by line from note to note."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kbnode.keeper.sandbox.history.commits import Author, Commit, Evidence
from kbvault.store.git import EMPTY_BLOB, Git
from kbwire.keeper.messages import BlobChange

# Text that leaves one note and enters another within this time has moved.
MOVE_SECONDS = 60
_MOST_BYTES_FOLLOWED = 32 * 1024 * 1024
_COST_OF_A_LINE = 100
# What changes in a line when it is ticked, archived (upkeep dates its headings), or has its links mended.
_MARKERS = re.compile(
    r"[\s\ufeff>]*(?:#+ (?:\d{4}-\d\d-\d\d · )?|(?:[-*+]|\d{1,9}[.)]) +)?(?:\[.\] |[⬜🔄⏸✅]\ufe0f?)?"
)
_LINK = re.compile(r"\[\[[^\[\]]*\]\]|\]\([^()]*\)")
_WORD = re.compile(r"[^\W\d_]{2,}")
# Shorter lines, such as headings and properties, are often the same by chance.
_WORDS_OF_A_COPY = 4


class _Step(NamedTuple):
    time: int
    author: Author
    change: BlobChange
    undone: bool


@dataclass
class _Transfer:
    """Copies of one line that left a note, or entered it, and are not yet known to have moved."""

    time: int
    count: int
    trail: "Trail"
    replaced: bool = False  # other lines came with that change,
    reworded: bool = False  # and have most of this one's words


@dataclass
class Trail:
    """One note, under all its names. Lines are counted by `line_key`."""

    path: str
    blob: str | None
    runs: list[BlobChange] = field(default_factory=list)  # the changes to undo, oldest first
    others: set[str] = field(default_factory=set)  # who else changed it after the first of those
    written: Counter[str] = field(default_factory=Counter)  # the lines to take out
    erased: Counter[str] = field(default_factory=Counter)  # other authors' lines, to put back
    copied: set[str] = field(default_factory=set)  # lines to take out, which others repeated here
    departures: list[_Transfer] = field(default_factory=list)
    only_added: bool = True
    too_long: bool = False  # some of its lines were not followed
    unattributed: bool = False  # some of the changes to undo have no known author
    in_run: bool = False

    @property
    def replaced(self) -> bool:
        return any(left.count and left.replaced for left in self.departures)

    @property
    def reworded(self) -> bool:
        return any(left.count and left.reworded for left in self.departures)


@dataclass
class Deletion:
    """A note as it was when it left a path."""

    trail: Trail
    author: Author
    final: bool  # it neither came back nor lives on under another name
    latest: bool = True  # of the deletions at that path


def line_key(line: bytes) -> str:
    """Return what stays the same in a line that moves. Empty for a blank one."""
    text = line.decode(errors="replace")
    core = _MARKERS.sub("", text, count=1).replace("~~", "").strip()
    unlinked = _LINK.sub("[]", core)
    return unlinked if _WORD.search(unlinked) else core or text.strip()


def count_lines(lines: Iterable[tuple[bytes, int]]) -> Counter[str]:
    keys: Counter[str] = Counter()
    for line, count in lines:
        if key := line_key(line):
            keys[key] += count
    return keys


class Provenance:
    """Where the changes of the authors to undo are today. `log` is newest first."""

    def __init__(self, git: Git, log: list[Commit], is_undone: Callable[[Author], bool]) -> None:
        self.trails: dict[str, Trail] = {}
        self.deletions: list[Deletion] = []
        self._latest: dict[str, Deletion] = {}
        self._gone: dict[str, list[tuple[Trail, Deletion]]] = defaultdict(list)
        self._renamed_early: set[int] = set()
        self._left: dict[str, list[_Transfer]] = defaultdict(list)
        self._entered: dict[str, list[_Transfer]] = defaultdict(list)
        self._followed: set[str] = set()
        self._erased: set[str] = set()
        self._room = _MOST_BYTES_FOLLOWED
        self._steps = _steps(log, is_undone)
        self._kept_deletions: dict[str, list[int]] = defaultdict(list)
        for index, step in enumerate(self._steps):
            if step.change.old and not step.change.new and not step.undone:
                self._kept_deletions[step.change.old].append(index)
        with git.blob_reader() as self._read:
            for index, step in enumerate(self._steps):
                self._take(index, step)

    @property
    def moved(self) -> set[str]:
        """Other authors' lines that the authors to undo took out of one note and put into another."""
        return {key for key in self._erased & self._followed if any(map(str.isalnum, key))}

    def _take(self, index: int, step: _Step) -> None:
        path, old, new = step.change
        if step.author.amends_deletion:
            if old and (deletion := self._latest.get(path)):
                self._keep(deletion.trail, step._replace(change=BlobChange(path, deletion.trail.blob, old)))
            return
        if index in self._renamed_early or (not step.undone and not old and self._follow_rename(index, step)):
            return
        trail = self.trails.get(path) or Trail(path, old)
        if not new:
            self._note_deletion(trail, step)
        if step.undone:
            self._undo(trail, step)
        else:
            self._keep(trail, step)
        if (new or step.undone) and (trail.runs or trail.written or trail.copied or path in self.trails):
            self.trails[path] = trail
        else:
            self.trails.pop(path, None)

    def _note_deletion(self, trail: Trail, step: _Step) -> None:
        is_tracked = bool(trail.runs or trail.written or trail.copied)
        deletion = Deletion(_copy(trail), step.author, final=not step.undone)
        if not step.author.is_revert:
            if earlier := self._latest.pop(trail.path, None):
                earlier.latest = False
            if is_tracked:
                self._latest[trail.path] = deletion
                self.deletions.append(deletion)
        if is_tracked and not step.undone and trail.blob:
            self._gone[trail.blob].append((_copy(trail), deletion))

    def _follow_rename(self, index: int, step: _Step) -> bool:
        """Whether this new note is one that is followed, moved or brought back."""
        path, _old, blob = step.change
        if not blob or blob == EMPTY_BLOB or path in self.trails:
            return False
        # The two halves of a rename are recorded in either order.
        later = self._kept_deletions[blob]
        while later and not self._gone[blob]:
            at = later.pop()
            source = self.trails.get(self._steps[at].change.path)
            if at > index and source and source.blob == blob:
                self._take(at, self._steps[at]._replace(time=step.time))
                self._renamed_early.add(at)
        if not self._gone[blob]:
            return False
        trail, deletion = self._gone[blob].pop()
        deletion.final = False
        for key, count in trail.written.items():
            self._match(self._left[key], count, step.time)
        trail.path, trail.in_run = path, False
        self.trails[path] = trail
        return True

    def _undo(self, trail: Trail, step: _Step) -> None:
        if trail.in_run:
            trail.runs[-1] = trail.runs[-1]._replace(new=step.change.new)
        else:
            trail.runs.append(step.change)
        trail.in_run, trail.blob = True, step.change.new
        trail.unattributed |= step.author.evidence == Evidence.UNKNOWN
        added, removed = self._difference(step.change)
        trail.only_added &= removed <= trail.written
        added, removed = added - removed, removed - added
        own, restored = removed & trail.written, added & trail.erased
        for key, count in own.items():
            self._depart(key, _Transfer(step.time, count, trail))
        trail.written -= own
        trail.erased -= restored
        erased = dict(self._within_room(trail, removed - own))
        trail.erased.update(erased)
        self._erased.update(erased)
        for key, count in self._within_room(trail, added - restored):
            trail.written[key] += count
            self._followed.add(key)

    def _keep(self, trail: Trail, step: _Step) -> None:
        trail.in_run, trail.blob = False, step.change.new
        if trail.runs or trail.written:
            trail.others.add(step.author.name or "an unknown author")
        if not self._followed:
            return
        added, removed = self._difference(step.change)
        added, removed = added - removed, removed - added
        lost = removed & trail.written
        trail.written -= lost
        if step.author.is_revert:
            return
        new_words = {word for key in added for word in _WORD.findall(key)} if lost else set()
        for key, count in lost.items():
            words = _WORD.findall(key)
            reworded = 2 * sum(word in new_words for word in words) > len(words)
            trail.departures.append(_Transfer(step.time, count, trail, bool(added), reworded))
            self._depart(key, trail.departures[-1])
        is_whole_copy = not step.change.old and added.keys() <= self._followed
        for key in added.keys() & self._followed:
            moved = sum(count for _left, count in self._match(self._left[key], added[key], step.time))
            if moved:
                trail.written[key] += moved
            if moved < added[key]:
                self._entered[key].append(_Transfer(step.time, added[key] - moved, trail))
                self.trails.setdefault(trail.path, trail)
                if is_whole_copy or len(_WORD.findall(key)) >= _WORDS_OF_A_COPY:
                    trail.copied.add(key)

    def _depart(self, key: str, departure: _Transfer) -> None:
        """Upkeep writes the archive first, so the line may have arrived already."""
        for arrival, count in self._match(self._entered[key], departure.count, departure.time):
            arrival.trail.written[key] += count
            departure.count -= count
        if departure.count:
            self._left[key].append(departure)

    def _match(self, waiting: list[_Transfer], wanted: int, time: int) -> list[tuple[_Transfer, int]]:
        matches = []
        while wanted and waiting and time - waiting[-1].time <= MOVE_SECONDS:
            transfer = waiting[-1]
            count = min(wanted, transfer.count)
            matches.append((transfer, count))
            transfer.count, wanted = transfer.count - count, wanted - count
            if not transfer.count:
                waiting.pop()
        return matches

    def _difference(self, change: BlobChange) -> tuple[Counter[str], Counter[str]]:
        """The lines that came and those that went. One whose markers changed is in both."""
        old, new = (Counter(((blob and self._read(blob)) or b"").splitlines()) for blob in change[1:])
        return count_lines((new - old).items()), count_lines((old - new).items())

    def _within_room(self, trail: Trail, lines: Counter[str]) -> Iterator[tuple[str, int]]:
        """Undoing a flood must not take the keeper past its memory limit."""
        for key, count in lines.items():
            self._room -= len(key) + _COST_OF_A_LINE
            if self._room < 0:
                trail.too_long = True
                return
            yield key, count


def _copy(trail: Trail) -> Trail:
    containers = ("runs", "others", "written", "erased", "copied", "departures")
    return replace(trail, **{name: getattr(trail, name).copy() for name in containers})


def _steps(log: list[Commit], is_undone: Callable[[Author], bool]) -> list[_Step]:
    """Oldest first, from the first change to undo."""
    steps = [
        _Step(commit.time, commit.author, change, is_undone(commit.author))
        for commit in reversed(log)
        for change in sorted(commit.changes, key=lambda change: change.new is not None)
    ]
    _join_halves(steps)
    first = next((index for index, step in enumerate(steps) if step.undone), len(steps))
    return steps[first:]


def _join_halves(steps: list[_Step]) -> None:
    """Undo both halves of a rename if one has no author: undoing only the new note would lose the text."""
    made: dict[str | None, int] = {}
    arrived: dict[tuple[str, str | None], int] = {}
    for index, step in enumerate(steps):
        if step.undone and not step.change.old:
            made.setdefault(step.change.new, index)
        arrived[step.change.path, step.change.new] = index
    for index, step in enumerate(steps):
        path, old, new = step.change
        if not new and not step.undone and old in made and arrived.get((path, old), -1) < made[old]:
            other = steps[made[old]]
            is_close = abs(other.time - step.time) <= MOVE_SECONDS
            if is_close and Evidence.UNKNOWN in (step.author.evidence, other.author.evidence):
                steps[index] = step._replace(undone=True)
