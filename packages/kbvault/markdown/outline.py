"""The blocks of a note that matter to its reader: its headings, and the prose that may hold tags or links."""

import re
from array import array
from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import NamedTuple

from kbvault.markdown.blocks import Block, iter_blocks
from kbvault.markdown.inline import MAY_HOLD_TAG_OR_LINK, Link, scan_inline
from kbvault.markdown.sections import MAX_SECTIONS

_MAY_BE_HEADING = re.compile(r"[\r\n] {0,3}+(?:#++(?!\S)|(?:=++|-++)[ \t]*+(?![^\r\n]))")
_MAY_OPEN_VERBATIM = re.compile(r"[\r\n] {0,3}+(?:```|~~~|<|\$\$)")
# Outside a fence, HTML or math, these lines close all that is open: a heading, a bullet, text after a gap.
_LAST_FRESH_START = re.compile(r".*(?:\n(?=#{1,6} |#\r?\n|[-*+] \S)|\n\r?\n(?=\S))", re.DOTALL)
# Where nothing is open, these leave nothing open: lines of words, then a blank line, a tag's line or a fence.
_PLAIN_REST = r"[^\r\n#\[\]]*+\r?\n"
_CLOSED_BLOCKS = re.compile(
    rf"(?:(?:[^\W\d_]{_PLAIN_REST}){{0,200}}"
    rf"(?:(?:</?(?!(?i:script|pre|style|textarea))[a-zA-Z]{_PLAIN_REST})?\r?\n"
    r"|(```|~~~)\w*+\r?\n(?:(?![ \t]*+\1)[^\r\n]*+\r?\n){0,200}\1\r?\n)){1,200}"
)
_WORTH_SKIPPING = 1000  # characters


class Outline(NamedTuple):
    headings: list[Block]  # those that start sections
    starts: "array[int]"  # of the blocks that may hold tags or links
    ends: "array[int]"

    def inline_markup(self, text: str) -> Iterator[str | Link | None]:
        """Yield each tag and link, and None for each block and each other piece of markup on the way."""
        for start, end in zip(self.starts, self.ends, strict=True):
            yield None
            yield from scan_inline(text[start:end], start)


@lru_cache(maxsize=4)  # a write and its indexing meet the same text
def outline_of(text: str, body: int, most_blocks: int) -> Outline:
    """Read the text from `body`, skipping the stretches that have no heading, tag or link."""
    outline = headings, starts, ends = Outline([], array("I"), array("I"))
    next_heading, next_markup = body, _next(MAY_HOLD_TAG_OR_LINK, text, body)
    blocks, skip_to, next_verbatim, looked_to = iter_blocks(text, body), None, body, body
    while block := _next_block(blocks, skip_to):
        if next_heading < block.end:
            if block.kind == "heading" and not block.nested:
                headings.append(block)
            is_full = len(headings) == MAX_SECTIONS
            next_heading = len(text) if is_full else _next(_MAY_BE_HEADING, text, block.end - 1)
        if next_markup < block.end:
            if block.kind in ("prose", "heading"):
                starts.append(block.start)
                ends.append(block.end)
            is_full = len(starts) == most_blocks
            next_markup = len(text) if is_full else _next(MAY_HOLD_TAG_OR_LINK, text, block.end)
        if next_heading == next_markup == len(text):
            break
        if next_verbatim < block.end:
            next_verbatim = _next(_MAY_OPEN_VERBATIM, text, block.end - 1)
        skip_to, wanted = None, min(next_heading, next_markup, next_verbatim)
        if wanted > max(block.end + _WORTH_SKIPPING, looked_to):
            fresh = _LAST_FRESH_START.match(text, block.end, wanted)
            skip_to, looked_to = fresh and fresh.end(), wanted
        elif block.kind in ("fence", "html") and not block.nested:
            closed = _CLOSED_BLOCKS.match(text, block.end)
            skip_to = closed and closed.end()
            if skip_to and next_markup < skip_to:  # it was in a fence
                next_markup = _next(MAY_HOLD_TAG_OR_LINK, text, skip_to)
    return outline


def _next_block(blocks: Generator[Block, int | None, None], skip_to: int | None) -> Block | None:
    try:
        return blocks.send(skip_to)
    except StopIteration:
        return None


def _next(pattern: re.Pattern[str], text: str, at: int) -> int:
    """Where the last character of the next match is."""
    found = pattern.search(text, at)
    return found.end() - 1 if found else len(text)
