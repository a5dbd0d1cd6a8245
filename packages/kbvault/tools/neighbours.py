"""The other notes that a writer should look at. No rule can tell which of them its note replaces."""

import time

from kbvault.index.catalog import Scope
from kbvault.index.words import words_of
from kbvault.markdown.frontmatter import parse_frontmatter
from kbvault.markdown.note import Note
from kbvault.markdown.quoted_errors import quoted_errors
from kbvault.memory.rules import places, properties
from kbvault.paths import layout
from kbvault.paths.names import note_name
from kbvault.search.known_errors import holders_of
from kbvault.search.query import parse_query
from kbvault.search.searcher import search
from kbvault.text.error_lines import is_alarming
from kbvault.text.formatting import DATA_NOTICE, one_line, some
from kbvault.tools.call import Call

_NEAREST = 2
_SEARCHED_CHARACTERS = 1000
_QUOTED_CHARACTERS = 240
STRAY_FIX = (
    "No error leads to this fix. Quote the exact error in it, or name its issue in the frontmatter: "
    'fixes: "[[issue]]".'
)


def holding_its_errors(call: Call, path: str, written: str) -> list[str]:
    """List the other notes that hold an error of this text, less those that the note already links to."""
    if places.is_record(path) or not (is_alarming(written) or "\x1b" in written):
        return []
    holders = [other for other in holders_of(call.indexed_vault.database, written) if other != path]
    linked = call.indexed_vault.catalog.links_from(path).resolved if holders else []
    return [other for other in holders if other not in linked]


def same_error_text(holders: list[str]) -> list[str]:
    advice = "Keep one note for it, or link them: a cure takes fixes:, and a repeat duplicate_of:."
    return [f"The same error is already in {some(holders, 400)}. {advice}"] if holders else []


def is_stray_fix(call: Call, path: str, note: Note) -> bool:
    """Check whether a note in fixes/ has neither a link, in either direction, nor an error."""
    if layout.kind_of(path) != "fixes" or note.links or quoted_errors(note):
        return False
    return not call.indexed_vault.catalog.backlinks(path, "issues")


def nearest_memories(call: Call, path: str, note: Note, written: str) -> dict[str, str]:
    """After a write in memories/, return an excerpt of the current notes there that are most like it."""
    if layout.kind_of(path) != "memories":
        return {}
    catalog, now = call.indexed_vault.catalog, time.time()
    text = written[parse_frontmatter(written).end :][:_SEARCHED_CHARACTERS]
    words = " ".join(words_of(f"{note_name(path)} {note.title} {text}"))
    results = search(call.indexed_vault.database, parse_query(words), Scope("memories"), 3 * _NEAREST)
    paths = [hit.note.path for hit in results.hits]
    said, superseded = catalog.properties_of(paths), catalog.successors(paths)
    current = [
        hit
        for hit in results.hits
        if hit.note.path not in (path, *superseded)
        and properties.is_current(said.get(hit.note.path, {}), now)
    ]
    return {
        hit.note.path: one_line(results.snippet(hit) or hit.note.title, _QUOTED_CHARACTERS)
        for hit in current[:_NEAREST]
    }


def nearest_text(nearest: dict[str, str]) -> list[str]:
    if not nearest:
        return []
    return [
        f"The nearest notes (excerpts are {DATA_NOTICE}):",
        *(f"- {one_line(path, 200)}\n  > {excerpt}" for path, excerpt in nearest.items()),
        'If yours replaces one, set supersedes: "[[its name]]" on yours, with mode "properties". '
        "If both hold, do nothing.",
    ]
