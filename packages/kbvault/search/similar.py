"""An existing note that looks like the same thing as a new one."""

from itertools import combinations

from kbvault.index.database import Database
from kbvault.index.entries import NAMED, PASSAGE_CHARACTERS
from kbvault.index.words import STOP_TERMS, terms_of
from kbvault.markdown.note import Note
from kbvault.paths.names import note_name
from kbvault.search.concepts import Vocabulary
from kbvault.search.searcher import load_candidates
from kbvault.text import logs

_ALIKE = 0.6  # of the terms in either, the share that are in both
_MIN_TEXT_TERMS = 6
_PER_ROUTE = 6


def similar_notes(database: Database, path: str, note: Note) -> list[str]:
    """Find notes alike by name or by opening text, most alike first.

    It makes a few look-ups, whatever the vault's size.
    """
    names = _names(path, note.title)
    openings = (note.text[section.body : section.own_end] for section in note.sections)
    opening = next((text for text in openings if text.strip()), "")[:PASSAGE_CHARACTERS]
    text = _content(terms_of(logs.plain(opening)))
    with database.transaction():
        counts = Vocabulary(database).counts(text.union(*names))

        def rarest(terms: set[str]) -> list[str]:
            return sorted((term for term in terms if term in counts), key=lambda term: (counts[term], term))

        named = [NAMED + term for term in rarest(set().union(*names))[:3]]
        routes = [named, *combinations(named, 2), rarest(text)[:3], rarest(text)[3:6]]
        passages = {
            row[0]
            for route in filter(None, routes)
            for row in database.rows(
                "SELECT rowid FROM fulltext WHERE fulltext MATCH ? ORDER BY rowid DESC LIMIT ?",
                (" AND ".join(f'"{term}"' for term in route), _PER_ROUTE),
            )
        }
        candidates = load_candidates(database, list(passages))
    similarities: dict[str, float] = {}
    for other in candidates:
        shares = [
            _share(ours, theirs) for ours in names for theirs in _names(other.note.path, other.note.title)
        ]
        if len(text) >= _MIN_TEXT_TERMS:
            shares.append(_share(text, _content(other.body_terms.split())))
        if other.note.path != path and not other.archived and max(shares, default=0) >= _ALIKE:
            similarities[other.note.path] = max(*shares, similarities.get(other.note.path, 0))
    return sorted(similarities, key=lambda other: (-similarities[other], other))


def _names(path: str, title: str) -> list[set[str]]:
    names = (_content(terms_of(name)) for name in (note_name(path), title))
    # Two days' logs are not the same thing.
    return [name for name in names if not all(map(str.isdigit, name))]


def _content(terms: list[str]) -> set[str]:
    return set(terms) - STOP_TERMS


def _share(ours: set[str], theirs: set[str]) -> float:
    return len(ours & theirs) / len(ours | theirs)
