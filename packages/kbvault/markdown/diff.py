"""Where two versions of a note differ, at a cost that stays small whatever their size."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

_MOST_COMPARED = 4000  # sections, and then lines, of both versions together
_BEFORE_HEADING = re.compile(r"(?<=[\r\n])(?=#)")
_BEFORE_LINE = re.compile(r"(?<=\n)|(?<=\r)(?!\n)")
_LINE_END = re.compile(r"\r\n|\n|\r|\Z")


class Hunk(NamedTuple):
    """A stretch of the old text, and what stands in its place in the new."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def hunks(old: str, new: str) -> list[Hunk]:
    """Compare by sections, then by lines. A stretch with too many of them is given as one hunk."""
    found: list[Hunk] = []
    lines_left = _MOST_COMPARED
    whole = _trimmed(old, new, Hunk(0, len(old), 0, len(new)))
    for sections in _compared(old, new, whole, _BEFORE_HEADING, _MOST_COMPARED):
        hunk = _trimmed(old, new, sections)
        found += _compared(old, new, hunk, _BEFORE_LINE, lines_left)
        lines_left -= min(old.count("\n", *hunk[:2]) + new.count("\n", *hunk[2:]), lines_left // 2)
    return found


def line_hunks(old: str, new: str) -> Iterator[Hunk]:
    """Compare by lines alone, so that where a hunk falls does not depend on headings added elsewhere."""
    whole = _trimmed(old, new, Hunk(0, len(old), 0, len(new)))
    return _compared(old, new, whole, _BEFORE_LINE, _MOST_COMPARED)


def shared_start(first: str, second: str) -> int:
    """Count the characters that two texts start with in common."""
    return bisect_left(range(len(first)), True, key=lambda at: not second.startswith(first[: at + 1]))


def line_start(text: str, at: int) -> int:
    return max(text.rfind("\n", 0, at), text.rfind("\r", 0, at)) + 1


def _trimmed(old: str, new: str, hunk: Hunk) -> Hunk:
    """Leave out the whole lines that both sides start and end with."""
    before, after = old[hunk.old_start : hunk.old_end], new[hunk.new_start : hunk.new_end]
    head = line_start(before, shared_start(before, after))
    before, after = before[head:], after[head:]
    tail = shared_start(before[::-1], after[::-1])
    if any(line_start(text, len(text) - tail) != len(text) - tail for text in (before, after)):
        line_end = _LINE_END.search(before, len(before) - tail)
        tail = len(before) - line_end.end() if line_end else 0
    return Hunk(hunk.old_start + head, hunk.old_end - tail, hunk.new_start + head, hunk.new_end - tail)


def _compared(old: str, new: str, hunk: Hunk, boundary: re.Pattern[str], most: int) -> Iterator[Hunk]:
    before = boundary.split(old[hunk.old_start : hunk.old_end], most + 1)
    after = boundary.split(new[hunk.new_start : hunk.new_end], most + 1)
    if len(before) + len(after) > most:
        yield hunk
        return
    old_at = list(accumulate(map(len, before), initial=hunk.old_start))
    new_at = list(accumulate(map(len, after), initial=hunk.new_start))
    old_keys, new_keys = ([part.rstrip("\r\n") for part in parts if part] for parts in (before, after))
    for kind, low, high, new_low, new_high in SequenceMatcher(None, old_keys, new_keys).get_opcodes():
        if kind != "equal":
            yield Hunk(old_at[low], old_at[high], new_at[new_low], new_at[new_high])
            continue
        for one, other in zip(range(low, high), range(new_low, new_high), strict=True):
            if before[one] != after[other]:  # in their line endings only
                length = len(old_keys[one])
                yield Hunk(old_at[one] + length, old_at[one + 1], new_at[other] + length, new_at[other + 1])
