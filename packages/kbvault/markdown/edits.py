"""The changes that a write can make to a note's text, as splices."""

import re
import unicodedata
from collections import Counter

from kbvault.markdown.blocks import THEMATIC_BREAK, scan_blocks
from kbvault.markdown.diff import line_start
from kbvault.markdown.encoding import NEWLINE, Splice
from kbvault.markdown.joining import needs_blank_line
from kbvault.markdown.sections import Section, heading_key, level_of_heading, split_sections
from kbvault.text.normalize import plain

_LINE_ENDS = ("\n", "\r")
_ORNAMENTS = re.compile(r"[*_`]|\s\^[\w-]++$")  # emphasis, and a block id
_MAX_COUNTED = 100
_HEADING_CHARACTERS = 5000  # in which a text's opening heading is looked for


def append(text: str, content: str, section: Section | None = None) -> Splice:
    """Add lines at the end of the note, or before the blank lines and the rule that end a section."""
    at = len(text) if section is None else content_end(text, section)
    return _lines(text, at, at, content.removeprefix("\ufeff"), section)


def replace_section(text: str, content: str, section: Section) -> Splice:
    """Swap a section's text. Its heading stays, with the blank lines around the text and a closing rule."""
    old = text[section.body : section.end]
    end = content_end(text, section)
    start = min(end, section.body + len(old) - len(old.lstrip("\r\n")))
    return _lines(text, start, end, without_heading(content, section.heading).strip("\r\n"), section)


def content_end(text: str, section: Section) -> int:
    """Return where a section's text ends: before any rule that parts it from the next section."""
    end = section.end
    if end < len(text):
        end = _rule_start(text, section.body, end)
    last = section.body + len(text[section.body : end].rstrip())
    if last == section.body:
        return last
    line_end = NEWLINE.search(text, last, section.end)
    return line_end.end() if line_end else section.end


def opening_heading(content: str) -> Section | None:
    """Return the heading that a text opens with, blank lines aside."""
    start = len(content) - len(content.lstrip("\ufeff\r\n"))
    opening = content[: start + _HEADING_CHARACTERS]
    first = split_sections(opening, start, scan_blocks(opening, start))[0]
    return first if first.depth and first.body < start + _HEADING_CHARACTERS else None


def without_heading(content: str, heading: str) -> str:
    """Drop a copy of the heading from the top of a text."""
    first = opening_heading(content)
    is_copy = first and heading_key(first.heading) == heading_key(heading)
    return content[first.body :].lstrip("\r\n") if first and is_copy else content


def repeated_section(sections: list[Section], heading: Section) -> Section | None:
    """Return the one section that would get a twin beside it if this heading were added to the note's end."""
    above = [part for part in sections if 0 < part.depth < heading.depth and part.end == sections[-1].end]
    twins = [
        part
        for part in sections
        if part.depth == heading.depth
        and (not above or part.start > above[-1].start)
        and _spelling(part.heading) == _spelling(heading.heading)
    ]
    return twins[0] if len(twins) == 1 else None


def doubled_heading(before: list[Section], after: list[Section]) -> str | None:
    """Return a heading that was alone at its place in the outline, and has gained a twin."""

    def place(part: Section) -> tuple[object, ...]:
        return part.parents, part.depth, _spelling(part.heading)

    old, new = Counter(map(place, before)), Counter(map(place, after))
    return next((part.heading for part in before if old[place(part)] == 1 < new[place(part)]), None)


def is_left_open(content: str) -> bool:
    """Check whether a text ends inside a code fence, a comment or a formula."""
    return scan_blocks(content + "\n\n# end\n")[-1].kind != "heading"


def _spelling(heading: str) -> str:
    """Unlike `heading_key`, it tells `✅ Deploy` from `⬜ Deploy`, and `C++` from `C#`."""
    return level_of_heading(heading) or " ".join(_ORNAMENTS.sub("", plain(heading)).split()).rstrip(" :")


def _lines(text: str, start: int, end: int, content: str, section: Section | None) -> Splice:
    if section and text[end : section.end].strip():
        # The section ends with a rule, which a writer who has read it may send back.
        rule = _rule_start(content, 0, len(content))
        content = content[:rule].rstrip("\r\n") if rule < len(content) else content
    # Straight under a line of text, a rule or an underlined heading would make a heading of that line.
    gap = "\n" if content and text[end : end + 1] not in ("", "\r", "\n", "#") else ""
    if not gap and needs_blank_line(content, len(content), text[end : end + _HEADING_CHARACTERS]):
        gap = "\n"
    opening = _line_break(text, start)
    if needs_blank_line(text, start, content):
        opening += "\n"
    return Splice(start, end, opening + _ended(content) + gap)


def _rule_start(text: str, start: int, end: int) -> int:
    """Return where the rule that ends this stretch starts, or `end` if there is none."""
    last = start + len(text[start:end].rstrip())
    rule = max(line_start(text, last), start)
    if not THEMATIC_BREAK.fullmatch(text, rule, last):
        return end
    above = text[start:rule].removesuffix("\n").removesuffix("\r")
    is_apart = not above[line_start(above, len(above)) :].strip()
    # Straight under text, dashes may underline a heading.
    return rule if is_apart or all(block.end <= rule for block in scan_blocks(text[:last], start)) else end


def occurrences(text: str, wanted: str, start: int, end: int) -> list[tuple[int, int]]:
    """Find every occurrence, overlapping ones too. Line endings and Unicode form need not agree."""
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


def _line_break(text: str, at: int) -> str:
    return "" if at == 0 or text.endswith(_LINE_ENDS, 0, at) else "\n"


def _ended(content: str) -> str:
    return content if not content or content.endswith(_LINE_ENDS) else content + "\n"
