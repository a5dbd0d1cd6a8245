"""What is finished leaves: pure functions from a note's bytes to its new bytes and the text that goes."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

from kbvault.markdown.encoding import NEWLINE, Splice, content_hash, decode
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import MAX_SECTIONS
from kbvault.memory.rules import structure, tasks
from kbvault.memory.rules.items import list_items, text_of
from kbvault.store.settings import VaultSettings
from kbvault.text.i18n import phrase

Due = Mapping[str, int] | None
"""The todos that may leave, by `key_of`, with how many copies of each are known. None stands for all."""

MAX_ROUTINE_LINES = 10_000
"""History aside. Only `kb tidy` looks into a longer note: a write must not cost seconds."""

_BLANK_LINES = re.compile(r"(?>(?:[ \t]*+(?:\r\n|\n|\r))*)")
_ENDS_BLANK = re.compile(r"(?:\A|\n|\r(?!\n))[ \t]*+(?:\r\n|\n|\r)\Z")
_ARCHIVE_LINK = re.compile(
    r"(?<![^\r\n])(?:Earlier history|Historique antérieur) ?: \[[^\r\n]*+(?:\r\n|\n|\r|\Z)"
)
_MAY_BE_FINISHED = re.compile(r"\[[xX-]\]|~~|✅")
_LATER_NUMBER = re.compile(r"[ \t]*+(?!1[.)])[0-9]{1,9}[.)]")
_MOST_ROUNDS = 5


class FinishedEntry(NamedTuple):
    """Whole lines that are finished."""

    start: int
    end: int
    text: str
    origin: str  # the headings above
    is_section: bool


def key_of(todo: str) -> str:
    return content_hash(todo.encode())


def is_oversized(note: Note) -> bool:
    return structure.live_lines(note) > MAX_ROUTINE_LINES


def done_todos(note: Note) -> list[FinishedEntry]:
    """Return the todos that can move to the archive."""
    if not _MAY_BE_FINISHED.search(note.text):
        return []
    return [_entry(task, note) for task in tasks.done_todos(list_items(note)) if not task.item.is_unclear]


def finished_entries(note: Note) -> list[FinishedEntry]:
    """Return the entries of a project note that can move to its History."""
    if not _MAY_BE_FINISHED.search(note.text):
        return []
    return [_entry(task, note) for task in tasks.finished_entries(list_items(note))]


def remainder(note: Note) -> str:
    """Return the note less what compression would move, at a fraction of its cost."""
    return decode(note.text.encode()).spliced(_cuts(note.text, finished_entries(note), "")).decode()


def without_done_todos(data: bytes, day: str, due: Due = None) -> tuple[bytes, str]:
    """Take the done todos out. Returns the note, and the text for its archive."""

    def leaving(note: Note) -> list[FinishedEntry]:
        entries = done_todos(note)
        copies = Counter(entry.text for entry in entries)
        return [one for one in entries if due is None or copies[one.text] <= due.get(key_of(one.text), 0)]

    data, entries = _take(data, leaving)
    return data, _dated(entries, day, depth=2)


def without_finished_entries(data: bytes) -> bytes:
    return _take(data, finished_entries)[0]


def compressed(data: bytes, day: str, settings: VaultSettings) -> bytes:
    """Move the finished entries of a long project note under History."""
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
    """Replace a long History by a link. Returns the note, and that History."""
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


def _entry(task: tasks.Task, note: Note) -> FinishedEntry:
    item = task.item
    return FinishedEntry(
        item.start, item.end, text_of(item, note.text), " > ".join(task.headings), item.is_heading
    )


def _dated(entries: list[FinishedEntry], day: str, depth: int) -> str:
    parts = []
    for (origin, is_section), group in groupby(entries, lambda entry: (entry.origin, entry.is_section)):
        title = f"{day} · {origin}" if origin else day
        if is_section:
            # Each is pushed one level deeper than the date, under a title that is then dropped.
            sections = (structure.entry("", entry.text, depth + 1).partition("\n")[2] for entry in group)
            parts.append(structure.entry(title, "".join(sections), depth))
        else:
            parts.append(structure.entry(title, "".join(entry.text for entry in group), depth))
    return "\n".join(parts)


def _take(data: bytes, choose: Callable[[Note], list[FinishedEntry]]) -> tuple[bytes, list[FinishedEntry]]:
    """Taking lines out can make a list of what was indented code, so look again until nothing is left."""
    taken: list[FinishedEntry] = []
    note = parse_note(decode(data).text)
    for _ in range(_MOST_ROUNDS):
        entries = choose(note)
        if not entries:
            break
        expected = _shape(note, entries)
        # Past the limit on sections, taking some out brings others into view.
        most = len(expected) if len(note.sections) >= MAX_SECTIONS else None
        # A blank line keeps apart what must not meet, such as a paragraph and a rule.
        for filler in ("", "\n"):
            after = decode(data).spliced(_cuts(note.text, entries, filler))
            rest = parse_note(decode(after).text)
            if _shape(rest, [])[:most] == expected:
                break
        else:
            break
        data, note, taken = after, rest, taken + entries
    return data, taken


def _cuts(text: str, entries: list[FinishedEntry], filler: str) -> list[Splice]:
    """Blank lines do not pile up where entries were."""
    cuts: list[Splice] = []
    for entry in entries:
        start = cuts.pop().start if cuts and cuts[-1].end >= entry.start else entry.start
        follows_blank = not start or _ENDS_BLANK.search(text[max(start - 80, 0) : start])
        blanks = _BLANK_LINES.match(text, entry.end) if follows_blank else None
        # Only a list that starts at 1 can follow a paragraph without a blank line.
        starts_list = _LATER_NUMBER.match(text, entry.end) and not _LATER_NUMBER.match(text, start)
        gap = "\n" if starts_list and not follows_blank else filler
        cuts.append(Splice(start, blanks.end() if blanks else entry.end, gap))
    return cuts


def _shape(note: Note, leaving: list[FinishedEntry]) -> list[object]:
    gone = {entry.start: entry.end for entry in leaving}
    shape: list[object] = [note.frontmatter.end]
    gone_until = 0
    for part in note.sections:
        if part.depth:
            gone_until = max(gone_until, gone.get(part.start, 0))
            if part.start >= gone_until:
                shape.append((part.heading, part.level))
    return shape
