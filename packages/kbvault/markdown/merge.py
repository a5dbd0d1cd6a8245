"""Three-way merge of notes, by line.

Unlike Git's, it accepts edits on neighbouring lines: in a shared note, one agent's entry is
usually right below another's.
"""

import io
from typing import NamedTuple

from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.diff import line_hunks, line_start
from kbvault.markdown.encoding import NEWLINE, decode
from kbvault.markdown.frontmatter import parse_frontmatter

_MOST_LINES_SCANNED = 2000  # for a heading
_Lines = tuple[bytes, ...]


class _Edit(NamedTuple):
    start: int
    end: int
    lines: _Lines


def merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Apply both sides' edits to `base`, or return None when they change the same lines.

    Lines that both add at one place are all kept. Which side is which makes no difference.
    """
    if base in (ours, theirs) or ours == theirs:
        return theirs if base == ours else ours
    base, ours, theirs = _with_same_newlines(base, ours, theirs)
    newline = b"\r\n" if b"\r\n" in (base if b"\n" in base else ours + theirs) else b"\n"
    if not _is_unended(base):
        return _merge_lines(base, ours, theirs, newline)
    # Otherwise each append would also count as a change to the last line.
    ended = [text + newline if _is_unended(text) else text for text in (base, ours, theirs)]
    merged = _merge_lines(ended[0], ended[1], ended[2], newline)
    return merged.removesuffix(newline) if merged and _is_unended(ours) and _is_unended(theirs) else merged


def _merge_lines(base: bytes, ours: bytes, theirs: bytes, newline: bytes) -> bytes | None:
    lines = base.splitlines(keepends=True)
    edits: list[_Edit] = []
    # Two new properties could have the same key, which makes the whole frontmatter invalid.
    body_start = _frontmatter_lines(base) or int(any(map(_frontmatter_lines, (ours, theirs))))
    for edit in sorted({*_edits(base, ours), *_edits(base, theirs)}):
        previous = edits[-1] if edits else None
        if previous and previous.start == edit.end:  # both insert at one place
            if edit.start < body_start:
                return None
            both = _joined(_ended(previous.lines, newline), _ended(edit.lines, newline))
            edits[-1] = edit._replace(lines=both)
        elif previous and edit.start < previous.end:
            return None
        else:
            edits.append(edit)
    merged: list[bytes] = []
    position = 0
    for edit in edits:
        merged += lines[position : edit.start]
        ended, old = _ended(edit.lines, newline), tuple(lines[edit.start : edit.end])
        # A last line that was added, or that only lost its newline, can have the other side's below it.
        can_be_followed = len(ended) > len(old) or ended[-1:] == old[-1:]
        merged += ended if can_be_followed and edit is not edits[-1] else edit.lines
        position = edit.end
    merged += lines[position:]
    if any(map(_is_unended, merged[:-1])):
        return None
    text = io.BytesIO()
    text.writelines(merged)  # bytes.join would take 80 bytes more for each line
    return text.getvalue()


def _with_same_newlines(base: bytes, ours: bytes, theirs: bytes) -> list[bytes]:
    """An editor that converts a whole note between CRLF and LF has changed none of its lines."""
    old = _only_newline(base)
    for new in map(_only_newline, (ours, theirs)):
        if old and new and new != old:
            return [text.replace(b"\r\n", b"\n").replace(b"\n", new) for text in (base, ours, theirs)]
    return [base, ours, theirs]


def _only_newline(text: bytes) -> bytes | None:
    """None for a text with both line endings, or neither."""
    if b"\r\n" not in text:
        return b"\n" if b"\n" in text else None
    return b"\r\n" if text.count(b"\r\n") == text.count(b"\n") else None


def _joined(first: _Lines, second: _Lines, headings_left: int = 6) -> _Lines:
    """Order two insertions at one place so that every line stays under its own heading."""
    shorter, longer = sorted((first, second), key=len)
    if shorter in (longer[: len(shorter)], longer[len(longer) - len(shorter) :]):
        return longer
    # What continues the line above comes before what opens with a blank line.
    ordered = sorted((first, second), key=lambda lines: (lines[0].isspace(), lines))
    (lead, heading, rest), (other_lead, other_heading, other_rest) = map(_around_first_heading, ordered)
    if heading and heading == other_heading and headings_left:
        return lead + other_lead + heading + _joined(rest, other_rest, headings_left - 1)
    return lead + other_lead + heading + rest + other_heading + other_rest


def _around_first_heading(lines: _Lines) -> tuple[_Lines, _Lines, _Lines]:
    """The heading comes with the blank lines above it."""
    text = b"".join(lines[:_MOST_LINES_SCANNED])
    for block in scan_blocks(text.decode("latin-1")):
        if block.kind == "heading" and not block.nested:
            start, end = len(text[: block.start].rstrip().splitlines()), len(text[: block.end].splitlines())
            return lines[:start], lines[start:end], lines[end:]
    return lines, (), ()


def _frontmatter_lines(version: bytes) -> int:
    text = decode(version).text
    return len(NEWLINE.findall(text, 0, parse_frontmatter(text).end))


def _is_unended(text: bytes) -> bool:
    return bool(text) and not text.endswith((b"\n", b"\r"))


def _ended(lines: _Lines, newline: bytes) -> _Lines:
    return (*lines[:-1], lines[-1] + newline) if lines and _is_unended(lines[-1]) else lines


def _edits(base: bytes, version: bytes) -> list[_Edit]:
    """What a version changes, as whole lines. Hunks that touch make one edit."""
    old, new = base.decode("latin-1"), version.decode("latin-1")
    edits: list[_Edit] = []
    line = counted = 0
    for hunk in line_hunks(old, new):
        lead = hunk.old_start - line_start(old, hunk.old_start)  # where only a line's ending differs
        line += len(base[counted : hunk.old_start - lead].splitlines())
        counted = hunk.old_start - lead
        lines = tuple(version[hunk.new_start - lead : hunk.new_end].splitlines(keepends=True))
        edit = _Edit(line, line + len(base[counted : hunk.old_end].splitlines()), lines)
        if edits and edits[-1].end == edit.start:
            earlier = edits.pop()
            edit = _Edit(earlier.start, edit.end, earlier.lines + edit.lines)
        edits.append(edit)
    return edits
