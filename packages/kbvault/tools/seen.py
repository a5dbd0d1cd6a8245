"""The rule that a session never removes text that it has not seen.

For each note that it has read or written, a session keeps a compressed copy, and the gaps in what it knows of
it. Comparing the copy with the note turns other writers' changes into more gaps. Any other note is one gap,
less what the caller's version vouches for. A change that would drop a gap is declined with the gap's text,
after which the session has seen it.
"""

import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import Declined, NotANote
from kbvault.markdown.diff import line_start
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.sections import Section
from kbvault.memory.editions import edition_of
from kbvault.store.bounded import remember
from kbvault.store.files import VaultDir
from kbvault.store.note import Revision, Stored, load
from kbvault.text.formatting import one_line, quoted_note
from kbvault.tools.gaps import (
    TEXT,
    Gap,
    Span,
    as_diff,
    carried_over,
    dropped_by_replace,
    has_text,
    inside,
    merged,
    outside,
)
from kbvault.tools.versions import ShownVersion

MAX_COPY_BYTES = 4 * 1024 * 1024  # past this, the oldest notes are remembered by their version alone
MAX_NOTES = 10_000
_MAX_GAPS = 200  # in one note; more are merged
_GAP_BYTES = 200
_OPENING_BYTES = 4000  # by which a moved note is recognised
_MOST_MOVE_CANDIDATES = 20
_LINE = re.compile(r"[^\r\n]+")
_WORD = re.compile(r"\w+")


class Unseen(Declined):
    """A refusal that showed what was at stake. With `version`, the same call succeeds."""

    def __init__(self, message: str, version: str) -> None:
        super().__init__(message)
        self.version = version


class Attempt(NamedTuple):
    """A change that may have to be declined."""

    expected: str  # the version that the caller gave, if any
    refusal: str  # the opening of a refusal
    max_chars: int  # for its text


class _Copy(NamedTuple):
    version: str
    gaps: list[Gap]
    packed: bytes  # empty once it has been dropped to save memory

    @property
    def size(self) -> int:
        return (
            len(self.packed) + sum(_GAP_BYTES + len(gap.removed) for gap in self.gaps) if self.packed else 0
        )

    def opening(self) -> str:
        return zlib.decompressobj().decompress(self.packed, _OPENING_BYTES).decode(errors="ignore")


class SeenNotes:
    """What one session has seen."""

    def __init__(self) -> None:
        self._copies: dict[str, _Copy] = {}  # oldest first
        self._size = 0
        self._last_read: dict[str, str] = {}  # the edition that was quoted; or "", if the copy was read
        self._lock = threading.RLock()

    def show(self, stored: Stored, spans: Iterable[Span]) -> str:
        """Record that these parts of a note were shown, and return the version to show with them."""
        with self._lock:
            gaps = self._gaps(stored)
            for start, end in spans:
                gaps = outside(gaps, start, end)
            version = self._keep(stored, gaps)
            self._last_read[stored.path] = ""
            return version

    def quoted(self, path: str, edition: str) -> None:
        """Record that a search quoted this edition of a note."""
        with self._lock:
            remember(self._last_read, path, edition, MAX_NOTES)

    def edition_read(self, path: str) -> str:
        """Return the edition of a note that the session last read, or "" if it has written there since."""
        with self._lock:
            edition, copy = self._last_read.get(path), self._copies.get(path)
        if edition == "" and copy and copy.packed:
            return edition_of(path, zlib.decompress(copy.packed).decode())
        return edition or ""

    def show_lines(self, stored: Stored, spans: Iterable[Span], excerpt: str) -> str:
        """Count as seen those lines of the spans that stand whole in an excerpt, as `show` does."""
        text, left = stored.decoded.text, Counter(line.strip() for line in _LINE.findall(excerpt))
        shown: list[Span] = []
        for start, end in spans:
            run_start = start
            for line in _LINE.finditer(text, start, end):
                if left[wording := line[0].strip()]:
                    left[wording] -= 1
                elif wording:
                    if TEXT.search(text, run_start, line.start()):
                        shown.append((run_start, line.start()))
                    run_start = line.end()
            shown.append((run_start, end))
        return self.show(stored, shown)

    def wrote(self, before: Stored | None, after: Revision, *, is_whole: bool) -> str:
        """Record the session's own write, and return the version to answer with.

        `is_whole` says that the session supplied all of the new text.
        """
        with self._lock:
            gaps = self._gaps(before) if before and not is_whole else []
            if before and gaps:
                gaps = carried_over(gaps, before.decoded.text, after.decoded.text, is_own=True)
            return self._keep(after, gaps)

    def moved(self, old: str, new: str) -> None:
        with self._lock:
            self.forget(new)
            if old in self._copies:
                self._copies[new] = self._copies.pop(old)
            if old in self._last_read:
                self._last_read[new] = self._last_read.pop(old)

    def forget(self, path: str) -> None:
        with self._lock:
            self._last_read.pop(path, None)
            if copy := self._copies.pop(path, None):
                self._size -= copy.size

    def opening_of(self, path: str) -> str:
        """Return the first lines of a note as the session last saw it, or ""."""
        copy = self._copies.get(path)
        return copy.opening() if copy else ""

    def check_version(self, stored: Stored, attempt: Attempt) -> None:
        """Raise `Declined` if the note is not at the expected version."""
        self.check_spans(stored, [], attempt)

    def check_spans(self, stored: Stored, spans: list[Span], attempt: Attempt) -> None:
        """Raise `Declined` unless the session may drop these parts of the note."""
        with self._lock:
            self._believe(stored, attempt.expected)
            gaps = self._gaps(stored) if spans else []
            at_stake = [gap for span in spans for gap in inside(gaps, *span) if not gap.removed]
            at_stake = [gap for gap in at_stake if has_text(stored.decoded.text, gap)]
            scope = (spans[0][0], spans[-1][1]) if spans else (0, 0)
            self._require(stored, scope, at_stake, attempt)

    def check_replace(
        self, vault: VaultDir, stored: Stored, section: Section | None, attempt: Attempt
    ) -> None:
        """Raise `Declined` unless the session may replace this section, or else the whole note."""
        self._believe(stored, attempt.expected)
        self._follow_move(vault, stored)
        with self._lock:
            at_stake = dropped_by_replace(self._gaps(stored), stored, section)
            scope = (section.body, section.end) if section else (0, len(stored.decoded.text))
            part = "that section of " if section else ""
            self._require(stored, scope, at_stake, attempt, part)

    def check_delete(self, vault: VaultDir, stored: Stored, attempt: Attempt) -> None:
        """Raise `Declined` unless the session may delete the note.

        The full version waives what is too long to show, so that a huge note need not be read to its end.
        """
        self._believe(stored, attempt.expected)
        self._follow_move(vault, stored)
        with self._lock:
            gaps = self._gaps(stored)
            at_stake = [gap for gap in gaps if not gap.removed and has_text(stored.decoded.text, gap)]
            if attempt.expected == stored.version and as_diff(stored, at_stake, attempt.max_chars) is None:
                return
            unread = f' To delete it unread, pass expected_version="{stored.version}".'
            scope = (0, len(stored.decoded.text))
            self._require(stored, scope, at_stake, attempt, if_long=unread)

    def _believe(self, stored: Stored, expected: str) -> None:
        """Of a note that the session does not remember, it has seen what a current version says."""
        version = ShownVersion.parse(expected)
        with self._lock:
            if stored.path not in self._copies and version.hash == stored.version:
                self._keep(stored, version.gaps(len(stored.decoded.text)))

    def _require(
        self,
        stored: Stored,
        scope: Span,
        at_stake: list[Gap],
        attempt: Attempt,
        part: str = "",
        if_long: str = "",
    ) -> None:
        path, text = stored.path, stored.decoded.text
        expected, refusal, max_chars = attempt
        if expected and ShownVersion.parse(expected).hash != stored.version:
            reason = f"{path} has changed since version {one_line(expected, 40)}."
            if path not in self._copies and not at_stake:
                raise Declined(
                    f"{refusal}: {reason} Read it again with read_note, then redo your change with the "
                    "version that it gives."
                )
            changes = (gap for gap in self._gaps(stored) if gap.is_change and has_text(text, gap))
            at_stake = at_stake or list(changes)
        elif not at_stake:
            return
        elif any(gap.is_change for gap in at_stake):
            reason = f"{part}{path} has changed since you last saw it."
        elif path in self._copies:
            reason = f"you have read only part of {part}{path}, and this would drop the rest."
        else:
            reason = f"this would drop text of {path} that this session has not read."
        listing = as_diff(stored, at_stake, max_chars)
        if listing is None:
            # Remembered as unread, so that the version given for a delete does not serve a replace.
            self._keep(stored, self._gaps(stored))
            offset = line_start(text, at_stake[0].start - 1) if at_stake[0].removed else at_stake[0].start
            last = max(gap.end for gap in at_stake)
            raise Declined(
                f"{refusal}: {reason} What you have not seen is too long to show here: call read_note with "
                f'section="all" and offset={max(offset, 0)}, read on to offset {last}, then call again. '
                f'Mode "append" or "edit" of write_note needs no reading.{if_long}'
            )
        gaps = [gap for gap in self._gaps(stored) if not (gap.removed and gap in at_stake)]
        for gap in at_stake:
            gaps = outside(gaps, gap.start, gap.end, with_removals=False)
        version = self._keep(stored, gaps, scope)
        shown = (
            " Lines with + are those that you had not seen, and lines with - were removed.\n"
            f"{quoted_note(listing, content_hash(listing.encode()))}\nAllow for them, then call again"
            if listing
            else " Call again"
        )
        raise Unseen(f"{refusal}: {reason}{shown} (version {version}).", version)

    def _gaps(self, stored: Stored) -> list[Gap]:
        """Return what the session has not seen of the note as it stands."""
        copy, text = self._copies.get(stored.path), stored.decoded.text
        if copy and copy.version == stored.version:
            return copy.gaps
        if copy and copy.packed:
            return carried_over(copy.gaps, zlib.decompress(copy.packed).decode(), text, is_own=False)
        return [Gap(0, len(text), is_change=copy is not None)]

    def _keep(self, stored: Revision, gaps: list[Gap], needed: Span = (0, 0)) -> str:
        text, known = stored.decoded.text, self._copies.get(stored.path)
        gaps = merged([gap for gap in gaps if has_text(text, gap)], _MAX_GAPS)
        packed = known.packed if known and known.version == stored.version else b""
        self._remember(stored.path, _Copy(stored.version, gaps, packed or zlib.compress(text.encode(), 1)))
        return str(ShownVersion.of(stored.version, len(text), gaps, needed))

    def _remember(self, path: str, copy: _Copy) -> None:
        self.forget(path)
        self._copies[path] = copy
        self._size += copy.size
        if len(self._copies) > MAX_NOTES:
            self.forget(next(iter(self._copies)))
        for other, oldest in self._copies.items():
            if self._size <= MAX_COPY_BYTES:
                break
            if oldest.packed:
                self._size -= oldest.size
                self._copies[other] = _Copy(oldest.version, merged(oldest.gaps, 1), b"")

    def _follow_move(self, vault: VaultDir, stored: Stored) -> None:
        """Recognise by its text a note that the session saw under another path, whoever moved it."""
        with self._lock:
            copies = {} if stored.path in self._copies else dict(self._copies)
        scores = {path: _resemblance(copy, stored) for path, copy in copies.items()}
        alike = sorted((path for path in reversed(copies) if scores[path]), key=lambda path: -scores[path])
        for path in alike[:_MOST_MOVE_CANDIDATES]:
            with suppress(NotANote):
                in_place = load(vault, path)
                if in_place is None or _resemblance(copies[path], in_place) < scores[path]:
                    with self._lock:
                        self._remember(stored.path, copies[path])
                    return


def resemblance(opening: str, text: str) -> float:
    """Return the share of an opening's words that are near the start of a text, or 0 if under half."""
    words = set(_WORD.findall(opening))
    share = len(words.intersection(_WORD.findall(text, 0, 2 * _OPENING_BYTES))) / max(len(words), 1)
    return share if share >= 0.5 else 0


def _resemblance(copy: _Copy, stored: Stored) -> float:
    return 1 if copy.version == stored.version else resemblance(copy.opening(), stored.decoded.text)
