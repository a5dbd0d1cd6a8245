"""Three-way merge of notes, by line.

Unlike Git's, it accepts edits on neighbouring lines: in a shared note, one agent's entry is
usually right below another's.
"""

from difflib import SequenceMatcher
from typing import NamedTuple

# difflib is quadratic at worst. Past this many differing lines, the span counts as one edit.
_MOST_LINES_COMPARED = 2000


class _Edit(NamedTuple):
    start: int
    end: int
    lines: tuple[bytes, ...]


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Both sides' edits to `base`, or None when they touch the same lines."""
    lines = base.splitlines(keepends=True)
    merged: list[bytes] = []
    previous = None
    for edit in sorted({*_edits(lines, ours), *_edits(lines, theirs)}):
        if previous and (edit.start < previous.end or edit[:2] == previous[:2]):
            return None
        merged += lines[previous.end if previous else 0 : edit.start]
        merged += edit.lines
        previous = edit
    merged += lines[previous.end if previous else 0 :]
    if any(not line.endswith((b"\n", b"\r")) for line in merged[:-1]):
        return None
    return b"".join(merged)


def _edits(base: list[bytes], version: bytes) -> list[_Edit]:
    lines = version.splitlines(keepends=True)
    head = _common_length(base, lines)
    tail = _common_length(base[head:][::-1], lines[head:][::-1])
    old, new = base[head : len(base) - tail], lines[head : len(lines) - tail]
    if max(len(old), len(new)) > _MOST_LINES_COMPARED:
        return [_Edit(head, head + len(old), tuple(new))]
    return [
        _Edit(head + old_start, head + old_end, tuple(new[new_start:new_end]))
        for kind, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]


def _common_length(first: list[bytes], second: list[bytes]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
