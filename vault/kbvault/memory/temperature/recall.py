"""What temperature and lifetimes add to a search: hot notes of a domain, and successors."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from kbvault.index.catalog import Catalog, Scope, below
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.words import STOP_TERMS, family_of, term_of, words_of
from kbvault.markdown.resolve import resolve
from kbvault.memory.rules import places, properties
from kbvault.memory.temperature import observations
from kbvault.memory.temperature.tally import MOST_HOT_NOTES
from kbvault.paths import names
from kbvault.search.indexed_vault import IndexedVault
from kbvault.search.ranking import Candidate
from kbvault.search.searcher import Results, load_candidates, search
from kbvault.text.formatting import one_line
from kbvault.text.i18n import day_of

_LONGEST_SUCCESSION = 10
_MOST_PROFILES = 1000
_MOST_WORDS = 100
_FEW_HITS = 3
_CARDS = (
    "SELECT path, title, properties, (SELECT group_concat(tag, ' ') FROM tags WHERE file = id) FROM files"
)


class NoteSummary(NamedTuple):
    path: str
    title: str
    properties: str
    tags: str | None


class Fate(NamedTuple):
    """Of a note that is no longer current. Both are empty for one that is."""

    superseded_by: str = ""
    expired: str = ""

    def __str__(self) -> str:
        expired = f"Expired on {self.expired}." if self.expired else ""
        successor = f"Superseded by {one_line(self.superseded_by, 200)}." if self.superseded_by else ""
        return f"{expired} {successor}".strip()


def hot_cards(indexed_vault: IndexedVault) -> list[NoteSummary]:
    """The most used first, then those that are only pinned. Bounded, whatever the vault's size."""
    ranks = {path: rank for rank, path in enumerate(observations.hot_paths(indexed_vault))}
    rows = indexed_vault.database.rows(
        f"{_CARDS} WHERE path IN (SELECT value FROM json_each(?)) AND pinned = '' AND NOT archived",
        (json.dumps(list(ranks)),),
    )
    rows += indexed_vault.database.rows(
        f"{_CARDS} WHERE pinned != '' AND pinned = 'hot' LIMIT {MOST_HOT_NOTES}"
    )
    cards = (NoteSummary(*row) for row in rows if not names.is_platform_path(row[0]))
    return sorted(cards, key=lambda card: (ranks.get(card.path, len(ranks)), card.path))


def profile_cards(database: Database) -> list[NoteSummary]:
    condition, values = below("place", "agents")
    rows = database.rows(
        f"{_CARDS} WHERE {condition} AND is_note AND NOT archived LIMIT {_MOST_PROFILES}", values
    )
    return [NoteSummary(*row) for row in rows if places.is_profile(row[0])]


def touching(cards: Iterable[NoteSummary], text: str, now: float) -> list[NoteSummary]:
    """The current notes whose domain the text touches, closest first."""
    wanted = _stems(text)
    scored = [(len(wanted & _domain(card)), card) for card in cards]
    fitting = [card for score, card in sorted(scored, key=lambda pair: -pair[0]) if score]
    return [card for card in fitting if properties.is_current(json.loads(card.properties), now)]


def fate_of(catalog: Catalog, path: str, said: properties.Properties, now: float) -> Fate:
    """Follows successors to the last. One that does not exist is given as it was written."""
    end = properties.expired_on(said, now)
    chain, name = [path], properties.successor_name(said)
    while name and len(chain) <= _LONGEST_SUCCESSION:
        following = resolve(name, chain[-1], catalog.files_named) or next(
            iter(catalog.same_place(names.with_note_suffix(name))), None
        )
        if following is None or following in chain:
            break
        chain.append(following)
        name = properties.successor_name(catalog.properties(following))
    missing = f"[[{name}]], which is not another note" if name else ""
    return Fate(chain[-1] if len(chain) > 1 else missing, day_of(end) if end else "")


def lead_to_successors(
    indexed_vault: IndexedVault, results: Results, query: str, scope: Scope, limit: int, now: float
) -> dict[str, Fate]:
    """Puts each successor where the note that it replaces stood, and outdated notes last."""
    catalog, hits = indexed_vault.catalog, results.hits
    found = {hit.note.path: hit for hit in hits}
    if results.archived and len(hits) < _FEW_HITS:
        # A superseded note is often archived too, and must still lead on.
        wider = search(indexed_vault.database, query, scope._replace(include_archived=True), _FEW_HITS).hits
        hits = hits + [hit for hit in wider if hit.note.archived]
    fates = {
        hit.note.path: fate_of(catalog, hit.note.path, catalog.properties(hit.note.path), now) for hit in hits
    }
    current: dict[str, Candidate] = {}
    for hit in hits:
        fate = fates[hit.note.path]
        if fate.superseded_by:
            may_add = not scope.folder and not scope.tag
            successor = found.get(fate.superseded_by) or (
                may_add and _opening(indexed_vault, fate.superseded_by)
            )
            if successor:
                successor.score = max(successor.score, hit.score)
                current.setdefault(successor.note.path, successor)
        elif not fate.expired and hit.note.path in found:
            current.setdefault(hit.note.path, hit)
    ordered = [*current.values(), *(hit for path, hit in found.items() if path not in current)]
    results.hits, results.has_more = ordered[:limit], results.has_more or len(ordered) > limit
    return fates


def _opening(indexed_vault: IndexedVault, path: str) -> Candidate | None:
    passages = indexed_vault.database.rows(
        "SELECT passages.id FROM files CROSS JOIN passages "
        f"ON passages.id BETWEEN files.id << {PASSAGE_BITS} AND ((files.id + 1) << {PASSAGE_BITS}) - 1 "
        "WHERE path = ? AND NOT passages.archived LIMIT 3",
        (path,),
    )
    candidates = load_candidates(indexed_vault.database, [row[0] for row in passages])
    return min(candidates, key=lambda candidate: not candidate.text.strip(), default=None)


@lru_cache(maxsize=2048)
def _domain(card: NoteSummary) -> frozenset[str]:
    said = json.loads(card.properties)
    declared = [*properties.domains(said), *properties.values(said, "aliases", "description")]
    return _stems(" ".join([places.stem(card.path), card.title, card.tags or "", *declared]))


def _stems(text: str) -> frozenset[str]:
    words = [word for word in words_of(text)[:_MOST_WORDS] if term_of(word) not in STOP_TERMS]
    return frozenset([*map(term_of, words), *map(family_of, words)])
