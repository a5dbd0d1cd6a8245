"""What is finished leaves: pure functions from a note's bytes to its new bytes and the text that goes."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

from kbvault.markdown.encoding import NEWLINE, Splice, decode
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import Section
from kbvault.memory import structure
from kbvault.memory.items import Item, finished, list_items, state_of, text_of
from kbvault.phrases import phrase
from kbvault.settings import VaultSettings
from kbvault.versions import version_of

Due = Mapping[str, int] | None
"""The todos that may leave, by `key_of`, with how many copies of each are known. None stands for all."""

_BLANK_LINES = re.compile(r"(?>(?:[ \t]*+(?:\r\n|\n|\r))*)")
_ENDS_BLANK = re.compile(r"(?:\A|\n|\r(?!\n))[ \t]*+(?:\r\n|\n|\r)\Z")
_ARCHIVE_LINK = re.compile(
    r"(?<![^\r\n])(?:Earlier history|Historique antérieur) ?: \[[^\r\n]*+(?:\r\n|\n|\r|\Z)"
)
_MOST_ROUNDS = 5


class Entry(NamedTuple):
    """Whole lines that are finished."""

    start: int
    end: int
    text: str
    origin: str  # the heading above


def key_of(todo: str) -> str:
    return version_of(todo.encode())


def done_todos(note: Note) -> list[Entry]:
    return [_of_item(item, note) for item in finished(list_items(note), ("done",))]


def finished_entries(note: Note) -> list[Entry]:
    """The items and the sub-sections that say that they are done or superseded."""
    items = list_items(note)
    # A section stays if it holds an open task or declares a level.
    anchors = sorted(
        [item.start for item in items if item.holds_open]
        + [part.start for part in note.sections if part.declares]
    )
    entries = [_of_item(item, note) for item in finished(items, ("done", "dropped"))]
    for part in note.sections:
        is_free = bisect_left(anchors, part.start) == bisect_left(anchors, part.end)
        if is_free and _is_finished(part):
            origin = part.parents[-1] if part.depth > 2 and part.parents else ""
            entries.append(Entry(part.start, part.end, note.text[part.start : part.end], origin))
    outermost: list[Entry] = []
    for entry in sorted(entries):
        if not outermost or entry.start >= outermost[-1].end:
            outermost.append(entry)
    return outermost


def remainder(note: Note) -> str:
    """The note less what compression would move, at a fraction of its cost."""
    return decode(note.text.encode()).spliced(_cuts(note.text, finished_entries(note), "")).decode()


def without_done_todos(data: bytes, day: str, due: Due = None) -> tuple[bytes, str]:
    """The note, and the text for its archive."""

    def leaving(note: Note) -> list[Entry]:
        entries = done_todos(note)
        copies = Counter(entry.text for entry in entries)
        return [one for one in entries if due is None or copies[one.text] <= due.get(key_of(one.text), 0)]

    data, entries = _take(data, leaving)
    return data, _dated(entries, day, depth=2)


def compressed(data: bytes, day: str, settings: VaultSettings) -> bytes:
    """A long project note, with its finished entries under History."""
    original = decode(data)
    if structure.live_lines(parse_note(original.text)) <= settings.memory.project_max_lines:
        return data
    data, entries = _take(data, finished_entries)
    if not entries:
        return data
    decoded = decode(data)
    filing = structure.into_history(
        parse_note(decoded.text), _dated(entries, day, depth=3), settings.language
    )
    # What is left may have no line ending to go by.
    return decoded.spliced([filing._replace(text=NEWLINE.sub(original.newline, filing.text))])


def without_long_history(data: bytes, link: str, settings: VaultSettings) -> tuple[bytes, str]:
    """The note with a link in place of its History, and that History."""
    decoded = decode(data)
    note = parse_note(decoded.text)
    history = structure.named_section(note, "archived")
    body = structure.body_of(note, history)
    past = _ARCHIVE_LINK.sub("", body).strip("\r\n")
    if history is None or not past.strip() or structure.line_count(past) <= settings.memory.history_max_lines:
        return data, ""
    links = [found.rstrip() for found in _ARCHIVE_LINK.findall(body)]
    if not any(link in line for line in links):
        colon = " :" if settings.language == "fr" else ":"
        links.append(f"{phrase('Earlier history', settings.language)}{colon} {link}")
    rest = "\n" + "\n".join(links) + ("\n\n" if history.end < len(note.text) else "\n")
    return decoded.spliced([Splice(history.body, history.end, rest)]), past + "\n"


def _is_finished(part: Section) -> bool:
    return part.depth > 1 and part.level != "archived" and state_of(part.heading) in ("done", "dropped")


def _of_item(item: Item, note: Note) -> Entry:
    origin = item.section.heading if item.section.depth > 1 else ""
    return Entry(item.start, item.end, text_of(item, note.text), origin)


def _dated(entries: list[Entry], day: str, depth: int) -> str:
    parts = []
    for origin, group in groupby(entries, lambda entry: entry.origin):
        text = "".join(entry.text + ("" if entry.text.endswith(("\n", "\r")) else "\n") for entry in group)
        parts.append(structure.entry(f"{day} · {origin}" if origin else day, text, depth))
    return "\n".join(parts)


def _take(data: bytes, choose: Callable[[Note], list[Entry]]) -> tuple[bytes, list[Entry]]:
    """Taking lines out can make a list of what was indented code, so look again until nothing is left."""
    taken: list[Entry] = []
    for _ in range(_MOST_ROUNDS):
        decoded = decode(data)
        note = parse_note(decoded.text)
        entries = choose(note)
        if not entries:
            break
        expected = _shape(note, entries)
        # A blank line keeps apart what must not meet, such as a paragraph and a rule.
        attempts = (decoded.spliced(_cuts(note.text, entries, filler)) for filler in ("", "\n"))
        sound = (after for after in attempts if _shape(parse_note(decode(after).text), []) == expected)
        if (after := next(sound, None)) is None:
            break
        data, taken = after, taken + entries
    return data, taken


def _cuts(text: str, entries: list[Entry], filler: str) -> list[Splice]:
    """Blank lines do not pile up where entries were."""
    cuts: list[Splice] = []
    for entry in entries:
        start = cuts.pop().start if cuts and cuts[-1].end >= entry.start else entry.start
        follows_blank = _ENDS_BLANK.search(text[max(start - 80, 0) : start])
        blanks = _BLANK_LINES.match(text, entry.end) if follows_blank else None
        cuts.append(Splice(start, blanks.end() if blanks else entry.end, filler))
    return cuts


def _shape(note: Note, leaving: list[Entry]) -> tuple[int, list[tuple[str, str | None]]]:
    gone = {entry.start: entry.end for entry in leaving}
    headings: list[tuple[str, str | None]] = []
    gone_until = 0
    for part in note.sections:
        if part.depth:
            gone_until = max(gone_until, gone.get(part.start, 0))
            if part.start >= gone_until:
                headings.append((part.heading, part.level))
    return note.frontmatter.end, headings
