"""A note's edition: a digest of what it says, to which ratings are tied.

It stays the same through a move, the mending of links, upkeep, and a change of line endings or of tags.
Stored ratings hold these digests, so a change to how they are made dates them all.
"""

import hashlib
import json
import unicodedata

from kbvault.markdown.encoding import NEWLINE, Splice, decode
from kbvault.markdown.frontmatter import parse_frontmatter
from kbvault.markdown.note import all_links, parse_note
from kbvault.markdown.property_links import NAMING
from kbvault.markdown.ratings import EDITION_CHARACTERS
from kbvault.memory.rules import lifetimes, places
from kbvault.text.normalize import label_key

# Properties that file a note, and are no part of its advice.
_FILING = {
    *NAMING,
    *("tags", "aliases", "cssclasses", "temperature", "status", "statut", "archived", "archive"),
    *("domain", "domains", "domaine", "domaines", "created", "updated", "modified"),
    *("expires", "expire", "expire le", "expiration"),
}


def edition_of(path: str, text: str) -> str:
    """Return the edition that a rating given now would hold."""
    if places.is_project(path):
        return _as_project(text)
    return _as_todo(text) if places.is_todo(path) else _digest("note", text)


def editions_of(text: str) -> frozenset[str]:
    """Return the editions that this text has in any folder, since it may have been rated in another."""
    return frozenset({_digest("note", text), _as_project(text), _as_todo(text)})


def _as_project(text: str) -> str:
    if not lifetimes.is_oversized(parse_note(text)):
        text = decode(lifetimes.without_finished_entries(text.encode())).text
    note = parse_note(text)
    live = (text[part.start : part.own_end] for part in note.sections if part.level != "archived")
    return _digest("project", text[: note.frontmatter.end] + "".join(live))


def _as_todo(text: str) -> str:
    if not lifetimes.is_oversized(parse_note(text)):
        text = decode(lifetimes.without_done_todos(text.encode(), "")[0]).text
    return _digest("todo", text)


def _digest(kind: str, text: str) -> str:
    nameless = (Splice(link.start, link.end, "note") for link in all_links(text))
    text = decode(decode(text.encode()).spliced(nameless)).text
    frontmatter = parse_frontmatter(text)
    said = {key: value for key, value in frontmatter.properties.items() if label_key(key) not in _FILING}
    body = text if frontmatter.problem else text[frontmatter.end :]
    lines = list(filter(None, map(str.rstrip, NEWLINE.split(body))))
    whole = unicodedata.normalize("NFC", json.dumps([kind, said, lines], ensure_ascii=False, sort_keys=True))
    return hashlib.sha256(whole.encode()).hexdigest()[:EDITION_CHARACTERS]
