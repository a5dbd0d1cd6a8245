"""The stretches of a note that a session has not seen, and how they move when the note changes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kbvault.markdown.diff import Hunk, hunks
from kbvault.markdown.encoding import NEWLINE
from kbvault.markdown.sections import Section
from kbvault.store.note import Stored
from kbvault.text.formatting import one_line

TEXT = re.compile(r"[^\s*_-]")  # blank lines and rules are nothing to lose
_REMOVED_CHARACTERS = 300
_FRAME_CHARS = 500  # for a refusal's own sentences
_HEADING_MARKS = re.compile(r"[\s*_-]*?^(#{1,6})\s", re.MULTILINE)

Span = tuple[int, int]


class Gap(NamedTuple):
    """Text that the session has not seen. With `removed`, the place where text that it saw was taken out."""

    start: int
    end: int
    is_change: bool = False  # made since the session last saw the note, rather than left out of a read
    removed: str = ""


def has_text(text: str, gap: Gap) -> bool:
    return bool(gap.removed or TEXT.search(text, gap.start, gap.end))


def merged(gaps: list[Gap], most: int) -> list[Gap]:
    """Join the last gaps into one, with the text between them, if there are more than `most`."""
    if len(gaps) <= most:
        return gaps
    kept, rest = gaps[: most - 1], gaps[most - 1 :]
    return [*kept, Gap(rest[0].start, max(gap.end for gap in rest), any(gap.is_change for gap in rest))]


def outside(gaps: list[Gap], start: int, end: int, *, with_removals: bool = True) -> list[Gap]:
    """Take a span out of the gaps. A removal belongs with the line before it."""
    left = []
    for gap in gaps:
        if not gap.removed:
            pieces = (gap._replace(end=min(gap.end, start)), gap._replace(start=max(gap.start, end)))
            left += [piece for piece in pieces if piece.start < piece.end]
        elif not with_removals or not (start < gap.start <= end or start == gap.start == 0):
            left.append(gap)
    return left


def inside(gaps: list[Gap], start: int, end: int) -> Iterator[Gap]:
    for gap in gaps:
        if start <= gap.start < end if gap.removed else max(gap.start, start) < min(gap.end, end):
            yield gap._replace(start=max(gap.start, start), end=min(gap.end, end))


def carried_over(gaps: list[Gap], old: str, new: str, *, is_own: bool) -> list[Gap]:
    """Move gaps from one version of a note to the next. What another writer changed is one more."""
    carried: list[Gap] = []
    at = 0
    for hunk in [*hunks(old, new), Hunk(len(old) + 1, len(old) + 1, len(new) + 1, len(new) + 1)]:
        shift = hunk.new_start - hunk.old_start
        kept = inside(gaps, at, hunk.old_start)
        carried += [gap._replace(start=gap.start + shift, end=gap.end + shift) for gap in kept]
        at, place = hunk.old_end, hunk.new_start
        replaced = list(inside(gaps, hunk.old_start, hunk.old_end))
        carried += [Gap(place, place, True, gap.removed) for gap in replaced if gap.removed]
        unseen = [gap for gap in replaced if not gap.removed and has_text(old, gap)]
        was_seen = sum(gap.end - gap.start for gap in unseen) < hunk.old_end - hunk.old_start
        if not is_own and was_seen and TEXT.search(old, hunk.old_start, hunk.old_end):
            removed = old[hunk.old_start : min(hunk.old_end, hunk.old_start + _REMOVED_CHARACTERS)]
            cut = "…" if hunk.old_start + len(removed) < hunk.old_end else ""
            carried.append(Gap(place, place, True, removed + cut))
        if place < hunk.new_end and (unseen or not is_own):
            carried.append(Gap(place, hunk.new_end, not is_own or any(gap.is_change for gap in unseen)))
    return carried


def dropped_by_replace(gaps: list[Gap], stored: Stored, section: Section | None) -> list[Gap]:
    text = stored.decoded.text
    start, end = (section.body, section.end) if section else (0, len(text))
    dropped = [gap for gap in inside(gaps, start, end) if not gap.removed]
    removals = (gap for gap in gaps if gap.removed and start <= gap.start <= end)
    dropped += [gap for gap in removals if not (section and _was_next_section(gap, section, text))]
    for part in stored.note.sections if dropped else ():
        if part.declares and part.level == "archived":  # no write can drop it
            dropped = outside(dropped, part.start, part.end)
    return sorted(gap for gap in dropped if has_text(text, gap))


def _was_next_section(removal: Gap, section: Section, text: str) -> bool:
    marks = _HEADING_MARKS.match(removal.removed)
    return bool(
        marks and len(marks[1]) <= section.depth and not TEXT.search(text, removal.start, section.end)
    )


def as_diff(stored: Stored, gaps: list[Gap], max_chars: int) -> str | None:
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
