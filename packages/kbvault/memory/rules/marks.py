"""When a note's current state was written, and how long the note was then."""

import re
from typing import NamedTuple

from kbvault.markdown.encoding import content_hash
from kbvault.markdown.note import Note, parse_note
from kbvault.memory.rules import properties, structure
from kbvault.memory.rules.lifetimes import finished_entries
from kbvault.text.normalize import plain

_UPDATED = re.compile(r"\b(?:updated?|as of|mise? a jour|maj|en date du)\b[^\d\r\n]{0,12}(\d[\d/-]{7,9})")
_MOST_SIFTED_CHARACTERS = 50_000  # every write to the note pays for this
_RUN = re.compile(r".{1,50000}\S*", re.DOTALL)  # of whole words, few enough to hold as a list


class StateMark(NamedTuple):
    digest: str
    written: float
    lines: int  # the fewest that the note has had since

    def growth(self, note: Note) -> int:
        return structure.filled_line_count(note.text) - self.lines


def mark_of(note: Note, modified: float, previous: StateMark | None) -> StateMark | None:
    """Return the mark after a look at the note. None if it has no current state."""
    state = structure.state_section(note)
    if state is None:
        return None
    # Without the finished entries, so that upkeep taking them away is not mistaken for news.
    text = note.text[state.start : state.end]
    parts, at = [], state.body - state.start
    for entry in finished_entries(parse_note(text)) if len(text) <= _MOST_SIFTED_CHARACTERS else ():
        parts.append(text[at : entry.start])
        at = entry.end
    words = filter(None, (" ".join(run.split()) for run in _RUN.findall("".join([*parts, text[at:]]))))
    digest, lines = content_hash(" ".join(words).encode()), structure.filled_line_count(note.text)
    if previous is None:
        stated = _stated_date(note, text[:_MOST_SIFTED_CHARACTERS])
        return StateMark(digest, min(modified, stated or modified), lines)
    if previous.digest == digest:
        return previous._replace(lines=min(previous.lines, lines))
    return StateMark(digest, modified, lines)


def _stated_date(note: Note, state: str) -> float | None:
    said = _UPDATED.findall(plain(state)) or properties.values(
        note.frontmatter.properties, "updated", "mis a jour", "mise a jour"
    )
    return max(filter(None, map(properties.end_of_day, said)), default=None)
