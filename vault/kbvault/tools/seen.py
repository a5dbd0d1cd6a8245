"""The rule that a session never replaces or deletes text that it has not seen.

For each note that it has read or written whole, a session keeps a compressed copy, and the gaps in what it
knows of it. Comparing the copy with the note turns other writers' changes into more gaps. A change that would
drop a gap is declined with the gap's text, after which the session has seen it.
"""

import re
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import Declined, NotANote
from kbvault.markdown.diff import Hunk, hunks, line_start
from kbvault.markdown.encoding import NEWLINE
from kbvault.markdown.sections import Section
from kbvault.store.files import VaultDir
from kbvault.store.note import Revision, Stored, load
from kbvault.text.formatting import one_line, quoted_note

PART_MARK = "-part"  # after the version of a note that was not seen whole
MAX_COPY_BYTES = 4 * 1024 * 1024  # past this, the oldest notes are remembered by their version alone
MAX_NOTES = 10_000
_MAX_GAPS = 200  # in one note; more are merged
_GAP_BYTES = 200
_REMOVED_CHARACTERS = 300
_FRAME_CHARS = 500  # for a refusal's own sentences
_OPENING_BYTES = 4000  # by which a moved note is recognised
_MOST_MOVE_CANDIDATES = 20
_TEXT = re.compile(r"[^\s*_-]")  # blank lines and rules are nothing to lose
_HEADING_MARKS = re.compile(r"[\s*_-]*?^(#{1,6})\s", re.MULTILINE)
_LINE = re.compile(r"[^\r\n]+")
_WORD = re.compile(r"\w+")

Span = tuple[int, int]


class Gap(NamedTuple):
    """Text that the session has not seen. With `removed`, the place where text that it saw was taken out."""

    start: int
    end: int
    is_change: bool = False  # made since the session last saw the note, rather than left out of a read
    removed: str = ""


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
    """What one session has seen. A note that it has never read is outside the rule."""

    def __init__(self) -> None:
        self._copies: dict[str, _Copy] = {}  # oldest first
        self._size = 0
        self._lock = threading.RLock()

    def show(self, stored: Stored, spans: Iterable[Span]) -> str:
        """Record that these parts of a note were shown, and return the version to show with them."""
        with self._lock:
            gaps = self._gaps(stored)
            for start, end in spans:
                gaps = _outside(gaps, start, end)
            return self._keep(stored, gaps)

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
                    if _TEXT.search(text, run_start, line.start()):
                        shown.append((run_start, line.start()))
                    run_start = line.end()
            shown.append((run_start, end))
        return self.show(stored, shown)

    def wrote(self, before: Stored | None, after: Revision, expected: str, *, is_whole: bool) -> str:
        """Record the session's own write, and return the version to answer with.

        `is_whole` says that the session supplied all of the new text.
        """
        with self._lock:
            if before is None or is_whole or (before.path not in self._copies and expected == before.version):
                return self._keep(after, [])
            if before.path in self._copies:
                gaps = self._gaps(before)
                if gaps:
                    gaps = _carried(gaps, before.decoded.text, after.decoded.text, is_own=True)
                return self._keep(after, gaps)
        # A full version vouches that all was read, which a blind write must not earn.
        has_hidden = any(part.level not in (None, "hot") for part in after.note.sections)
        return after.version + (PART_MARK if has_hidden or expected.endswith(PART_MARK) else "")

    def moved(self, old: str, new: str) -> None:
        with self._lock:
            self.forget(new)
            if old in self._copies:
                self._copies[new] = self._copies.pop(old)

    def forget(self, path: str) -> None:
        with self._lock:
            if copy := self._copies.pop(path, None):
                self._size -= copy.size

    def opening_of(self, path: str) -> str:
        """Return the first lines of a note as the session last saw it, or ""."""
        copy = self._copies.get(path)
        return copy.opening() if copy else ""

    def check_version(self, stored: Stored, expected: str, refusal: str, max_chars: int) -> None:
        """Raise `Declined` if the note is not at the expected version."""
        with self._lock:
            self._require(stored, [], expected, refusal, max_chars)

    def check_replace(
        self,
        vault: VaultDir,
        stored: Stored,
        section: Section | None,
        expected: str,
        refusal: str,
        max_chars: int,
    ) -> bool:
        """Raise `Declined` unless the session may replace this section, or else the whole note.

        Returns whether the session is known to have seen all that it replaces.
        """
        self._follow_move(vault, stored)
        with self._lock:
            is_known = stored.path in self._copies
            at_stake = _dropped_by_replace(self._gaps(stored), stored, section) if is_known else []
            self._require(
                stored, at_stake, expected, refusal, max_chars, "that section of " if section else ""
            )
        if not is_known and section is None and expected.endswith(PART_MARK):
            raise Declined(
                f"{refusal}: you have read only part of {stored.path}, and this would drop the rest. "
                'Replace one section, use mode "edit", or first read it all with section="all".'
            )
        return is_known or expected == stored.version

    def check_delete(
        self, vault: VaultDir, stored: Stored, expected: str, refusal: str, max_chars: int
    ) -> None:
        """Raise `Declined` unless the session may delete the note.

        The full version waives what is too long to show, so that a huge note need not be read to its end.
        """
        self._follow_move(vault, stored)
        with self._lock:
            gaps = self._gaps(stored) if stored.path in self._copies else []
            at_stake = [gap for gap in gaps if not gap.removed and _has_text(stored.decoded.text, gap)]
            if expected == stored.version and _listing(stored, at_stake, max_chars) is None:
                return
            unread = f' To delete it unread, pass expected_version="{stored.version}".'
            self._require(stored, at_stake, expected, refusal, max_chars, if_long=unread)

    def _require(
        self,
        stored: Stored,
        at_stake: list[Gap],
        expected: str,
        refusal: str,
        max_chars: int,
        part: str = "",
        if_long: str = "",
    ) -> None:
        path, text = stored.path, stored.decoded.text
        expected = expected.removesuffix(PART_MARK)
        if expected and expected != stored.version:
            reason = f"{path} has changed since version {one_line(expected, 40)}."
            if path not in self._copies:
                raise Declined(
                    f"{refusal}: {reason} Read it again with read_note, then redo your change with the "
                    "version that it gives."
                )
            changes = (gap for gap in self._gaps(stored) if gap.is_change and _has_text(text, gap))
            at_stake = at_stake or list(changes)
        elif not at_stake:
            return
        elif any(gap.is_change for gap in at_stake):
            reason = f"{part}{path} has changed since you last saw it."
        else:
            reason = f"you have read only part of {part}{path}, and this would drop the rest."
        listing = _listing(stored, at_stake, max_chars)
        if listing is None:
            offset = line_start(text, at_stake[0].start - 1) if at_stake[0].removed else at_stake[0].start
            last = max(gap.end for gap in at_stake)
            raise Declined(
                f"{refusal}: {reason} What you have not seen is too long to show here: call read_note with "
                f'section="all" and offset={max(offset, 0)}, read on to offset {last}, then call again. '
                f'Mode "append" or "edit" of write_note needs no reading.{if_long}'
            )
        gaps = [gap for gap in self._gaps(stored) if not (gap.removed and gap in at_stake)]
        for gap in at_stake:
            gaps = _outside(gaps, gap.start, gap.end, with_removals=False)
        version = self._keep(stored, gaps)
        shown = (
            " Lines with + are those that you had not seen, and lines with - were removed.\n"
            f"{quoted_note(listing, stored.version)}\nAllow for them, then call again"
            if listing
            else " Call again"
        )
        raise Declined(f"{refusal}: {reason}{shown} (version {version}).")

    def _gaps(self, stored: Stored) -> list[Gap]:
        """Return what the session has not seen of the note as it stands."""
        copy, text = self._copies.get(stored.path), stored.decoded.text
        if copy and copy.version == stored.version:
            return copy.gaps
        if copy and copy.packed:
            return _carried(copy.gaps, zlib.decompress(copy.packed).decode(), text, is_own=False)
        return [Gap(0, len(text), is_change=copy is not None)]

    def _keep(self, stored: Revision, gaps: list[Gap]) -> str:
        text, known = stored.decoded.text, self._copies.get(stored.path)
        gaps = _merged([gap for gap in gaps if _has_text(text, gap)], _MAX_GAPS)
        packed = known.packed if known and known.version == stored.version else b""
        self._remember(stored.path, _Copy(stored.version, gaps, packed or zlib.compress(text.encode(), 1)))
        return stored.version + (PART_MARK if gaps else "")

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
                self._copies[other] = _Copy(oldest.version, _merged(oldest.gaps, 1), b"")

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


def _has_text(text: str, gap: Gap) -> bool:
    return bool(gap.removed or _TEXT.search(text, gap.start, gap.end))


def _merged(gaps: list[Gap], most: int) -> list[Gap]:
    """Join the last gaps into one, with the text between them, if there are more than `most`."""
    if len(gaps) <= most:
        return gaps
    kept, rest = gaps[: most - 1], gaps[most - 1 :]
    return [*kept, Gap(rest[0].start, max(gap.end for gap in rest), any(gap.is_change for gap in rest))]


def _outside(gaps: list[Gap], start: int, end: int, *, with_removals: bool = True) -> list[Gap]:
    """Take a span out of the gaps. A removal belongs with the line before it."""
    left = []
    for gap in gaps:
        if not gap.removed:
            pieces = (gap._replace(end=min(gap.end, start)), gap._replace(start=max(gap.start, end)))
            left += [piece for piece in pieces if piece.start < piece.end]
        elif not with_removals or not (start < gap.start <= end or start == gap.start == 0):
            left.append(gap)
    return left


def _inside(gaps: list[Gap], start: int, end: int) -> Iterator[Gap]:
    for gap in gaps:
        if start <= gap.start < end if gap.removed else max(gap.start, start) < min(gap.end, end):
            yield gap._replace(start=max(gap.start, start), end=min(gap.end, end))


def _carried(gaps: list[Gap], old: str, new: str, *, is_own: bool) -> list[Gap]:
    """Move gaps from one version of a note to the next. What another writer changed is one more."""
    carried: list[Gap] = []
    at = 0
    for hunk in [*hunks(old, new), Hunk(len(old) + 1, len(old) + 1, len(new) + 1, len(new) + 1)]:
        shift = hunk.new_start - hunk.old_start
        kept = _inside(gaps, at, hunk.old_start)
        carried += [gap._replace(start=gap.start + shift, end=gap.end + shift) for gap in kept]
        at, place = hunk.old_end, hunk.new_start
        replaced = list(_inside(gaps, hunk.old_start, hunk.old_end))
        carried += [Gap(place, place, True, gap.removed) for gap in replaced if gap.removed]
        unseen = [gap for gap in replaced if not gap.removed and _has_text(old, gap)]
        was_seen = sum(gap.end - gap.start for gap in unseen) < hunk.old_end - hunk.old_start
        if not is_own and was_seen and _TEXT.search(old, hunk.old_start, hunk.old_end):
            removed = old[hunk.old_start : min(hunk.old_end, hunk.old_start + _REMOVED_CHARACTERS)]
            cut = "…" if hunk.old_start + len(removed) < hunk.old_end else ""
            carried.append(Gap(place, place, True, removed + cut))
        if place < hunk.new_end and (unseen or not is_own):
            carried.append(Gap(place, hunk.new_end, not is_own or any(gap.is_change for gap in unseen)))
    return carried


def _dropped_by_replace(gaps: list[Gap], stored: Stored, section: Section | None) -> list[Gap]:
    text = stored.decoded.text
    start, end = (section.body, section.end) if section else (0, len(text))
    inside = [gap for gap in _inside(gaps, start, end) if not gap.removed]
    removals = (gap for gap in gaps if gap.removed and start <= gap.start <= end)
    inside += [gap for gap in removals if not (section and _was_next_section(gap, section, text))]
    for part in stored.note.sections if inside else ():
        if part.declares and part.level == "archived":  # no write can drop it
            inside = _outside(inside, part.start, part.end)
    return sorted(gap for gap in inside if _has_text(text, gap))


def _was_next_section(removal: Gap, section: Section, text: str) -> bool:
    marks = _HEADING_MARKS.match(removal.removed)
    return bool(
        marks and len(marks[1]) <= section.depth and not _TEXT.search(text, removal.start, section.end)
    )


def _listing(stored: Stored, gaps: list[Gap], max_chars: int) -> str | None:
    """Write the gaps in the manner of a diff. None if that does not fit."""
    max_chars -= _FRAME_CHARS + len(stored.path)
    if sum(gap.end - gap.start + len(gap.removed) for gap in gaps) > max_chars:
        return None
    text, lines, last_end = stored.decoded.text, [], -1
    for gap in gaps:
        if gap.start != last_end:
            headings = [
                part.heading for part in stored.note.sections if part.start <= gap.start - bool(gap.removed)
            ]
            lines.append(f"@@ {one_line(headings[-1] if headings else '', 80)}".rstrip())
        sign, body = ("-", gap.removed) if gap.removed else ("+", text[gap.start : gap.end])
        lines += [f"{sign} {line}" for line in NEWLINE.split(body.strip("\r\n"))]
        last_end = gap.end
    listing = "\n".join(lines)
    return listing if len(listing) <= max_chars else None
