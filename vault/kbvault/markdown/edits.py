"""The changes that a write can make to a note's text, as splices."""

import re
import unicodedata

from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.encoding import NEWLINE, Splice
from kbvault.markdown.sections import Section, heading_key, split_sections

_LINE_ENDS = ("\n", "\r")
_MAX_COUNTED = 100


def append(text: str, content: str, section: Section | None = None) -> Splice:
    """On a line of its own, at the end of the note or before the blank lines that end a section."""
    at = len(text) if section is None else _content_end(text, section)
    return Splice(at, at, _line_break(text, at) + _ended(content))


def replace_section(text: str, content: str, section: Section) -> Splice:
    """The heading stays, with the blank lines around the text; a copy of it atop `content` is dropped."""
    content = _without_heading(content, section).lstrip("\r\n")
    old = text[section.body : section.end]
    end = _content_end(text, section)
    start = min(end, section.body + len(old) - len(old.lstrip("\r\n")))
    return Splice(start, end, _line_break(text, start) + _ended(content.rstrip("\r\n")))


def occurrences(text: str, wanted: str, start: int, end: int) -> list[tuple[int, int]]:
    """Overlapping ones too. Line endings and Unicode form, which a reader cannot see, need not agree."""
    forms = dict.fromkeys([wanted, *(unicodedata.normalize(form, wanted) for form in ("NFC", "NFD"))])
    haystack = text[start:end]
    unified = NEWLINE.sub("\n", haystack)
    for form in forms:
        needle = NEWLINE.sub("\n", form)
        places: list[int] = []
        at = unified.find(needle)
        while at >= 0 and len(places) < _MAX_COUNTED:
            places.append(at)
            at = unified.find(needle, at + 1)
        if places:
            original = _original_offsets(haystack, [edge for at in places for edge in (at, at + len(needle))])
            return [(start + original[at], start + original[at + len(needle)]) for at in places]
    return []


def _original_offsets(text: str, offsets: list[int]) -> dict[int, int]:
    """From offsets in the text with each CRLF as one character."""
    pairs = (found.start() for found in re.finditer("\r\n", text))
    original, passed, upcoming = {}, 0, next(pairs, None)
    for offset in sorted(offsets):
        while upcoming is not None and upcoming < offset + passed:
            passed, upcoming = passed + 1, next(pairs, None)
        original[offset] = offset + passed
    return original


def _content_end(text: str, section: Section) -> int:
    last = section.body + len(text[section.body : section.end].rstrip())
    if last == section.body:
        return last
    line_end = NEWLINE.search(text, last, section.end)
    return line_end.end() if line_end else section.end


def _without_heading(content: str, section: Section) -> str:
    content = content.lstrip("\r\n")
    first = split_sections(content, 0, scan_blocks(content))[0]
    is_copy = first.depth and heading_key(first.heading) == heading_key(section.heading)
    return content[first.body :] if is_copy else content


def _line_break(text: str, at: int) -> str:
    return "" if at == 0 or text.endswith(_LINE_ENDS, 0, at) else "\n"


def _ended(content: str) -> str:
    return content if not content or content.endswith(_LINE_ENDS) else content + "\n"
