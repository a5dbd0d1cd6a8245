"""What temperature and lifetimes add to a search: hot notes of a domain, and successors."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from kbvault.errors import VaultError
from kbvault.index.catalog import Catalog, NoteSummary, Scope
from kbvault.index.words import STOP_TERMS, family_of, term_of, words_of
from kbvault.memory.rules import places, properties
from kbvault.memory.temperature import observations
from kbvault.memory.temperature.tally import MOST_HOT_NOTES
from kbvault.paths import names
from kbvault.search.indexed_vault import IndexedVault
from kbvault.search.query import Query
from kbvault.search.ranking import Candidate
from kbvault.search.searcher import Results, opening_of, search
from kbvault.text.formatting import one_line
from kbvault.text.i18n import day_of

_CACHE_SECONDS = 20.0
_MOST_PROFILES = 1000
_MOST_WORDS = 100
_FEW_HITS = 3


class Fate(NamedTuple):
    """Of a note that is no longer current. Both are empty for one that is."""

    superseded_by: str = ""
    expired: str = ""

    def __str__(self) -> str:
        expired = f"Expired on {self.expired}." if self.expired else ""
        successor = f"Superseded by {one_line(self.superseded_by, 200)}." if self.superseded_by else ""
        return f"{expired} {successor}".strip()


def hot_notes(indexed_vault: IndexedVault) -> list[NoteSummary]:
    """List the hot notes: the most used first, then those that are only pinned. The list is bounded."""
    ranks = {path: rank for rank, path in enumerate(_hot_paths(indexed_vault))}
    catalog = indexed_vault.catalog
    found = catalog.unpinned_summaries(list(ranks)) + catalog.pinned_hot_summaries(MOST_HOT_NOTES)
    summaries = (summary for summary in found if not places.is_record(summary.path))
    return sorted(summaries, key=lambda summary: (ranks.get(summary.path, len(ranks)), summary.path))


def _hot_paths(indexed_vault: IndexedVault) -> list[str]:
    """Read again only now and then, so that a search costs NFS nothing more."""
    read_at, paths = indexed_vault.hot_paths
    if time.monotonic() - read_at >= _CACHE_SECONDS:
        with suppress(OSError, VaultError), indexed_vault.open() as vault:
            if observations.has_keeper(vault):
                paths = observations.load(vault).hot
            else:
                settings, now = indexed_vault.settings().memory, time.time()
                tally = observations.spooled(vault, settings, now - settings.hot_days * properties.DAY)
                paths = tally.hot(now)[:MOST_HOT_NOTES]
        indexed_vault.hot_paths = time.monotonic(), paths
    return paths


def profiles_of(catalog: Catalog) -> list[NoteSummary]:
    return [
        summary
        for summary in catalog.folder_summaries("agents", _MOST_PROFILES)
        if places.is_profile(summary.path)
    ]


def skills_of(catalog: Catalog) -> list[NoteSummary]:
    return [
        one for one in catalog.folder_summaries("skills", _MOST_PROFILES) if names.is_skill_file(one.path)
    ]


def touching(catalog: Catalog, summaries: Iterable[NoteSummary], text: str, now: float) -> list[NoteSummary]:
    """List the current notes whose domain the text touches, closest first."""
    wanted = _stems(text)
    scored = [(len(wanted & _domain(summary)), summary) for summary in summaries]
    fitting = [summary for score, summary in sorted(scored, key=lambda pair: -pair[0]) if score]
    current = (summary for summary in fitting if properties.is_current(json.loads(summary.properties), now))
    return [summary for summary in current if not catalog.successor(summary.path)]


def fate_of(catalog: Catalog, path: str, said: properties.Properties, now: float) -> Fate:
    """Follow a note's successors to the last. One that does not exist is given as it was written."""
    end = properties.expired_on(said, now)
    last, met, name = path, {path}, properties.successor_name(said) or catalog.successor(path)
    while name:
        following = catalog.resolver().resolve(name, last) or next(
            iter(catalog.same_place(names.with_note_suffix(name))), None
        )
        if following is None or following in met:
            break
        met.add(last := following)
        name = properties.successor_name(catalog.properties(following)) or catalog.successor(following)
    missing = f"[[{name}]], which is not another note" if name else ""
    return Fate(last if last != path else missing, day_of(end) if end else "")


def lead_to_successors(
    indexed_vault: IndexedVault, results: Results, query: Query, scope: Scope, limit: int, now: float
) -> dict[str, Fate]:
    """Put each successor where the note that it replaces stood, and outdated notes last."""
    catalog, hits = indexed_vault.catalog, results.hits
    found = {hit.note.path: hit for hit in hits}
    if results.archived and len(hits) < _FEW_HITS:
        # A superseded note is often archived too, and must still lead on.
        wider = search(indexed_vault.database, query, scope._replace(include_archived=True), _FEW_HITS).hits
        hits = hits + [hit for hit in wider if hit.note.archived]
    fates = _fates(catalog, [hit.note.path for hit in hits], now)
    current: dict[str, Candidate] = {}
    for hit in hits:
        fate = fates[hit.note.path]
        if fate.superseded_by:
            may_add = not scope.is_narrowed
            successor = found.get(fate.superseded_by) or (
                may_add and opening_of(indexed_vault.database, fate.superseded_by)
            )
            if successor:
                successor.score = max(successor.score, hit.score)
                successor.is_close |= hit.is_close
                results.is_confident |= hit.is_close and hit.note.path not in found
                current.setdefault(successor.note.path, successor)
        elif not fate.expired and hit.note.path in found:
            current.setdefault(hit.note.path, hit)
    ordered = [*current.values(), *(hit for path, hit in found.items() if path not in current)]
    results.hits, results.has_more = ordered[:limit], results.has_more or len(ordered) > limit
    return fates


def _fates(catalog: Catalog, paths: list[str], now: float) -> dict[str, Fate]:
    superseded = catalog.successors(paths)
    return dict.fromkeys(paths, Fate()) | {
        path: fate_of(catalog, path, said, now)
        for path, said in catalog.properties_of(paths).items()
        if path in superseded or not properties.is_current(said, now)
    }


@lru_cache(maxsize=2048)
def _domain(summary: NoteSummary) -> frozenset[str]:
    said = json.loads(summary.properties)
    declared = [*properties.domains(said), *properties.values(said, "aliases", "description")]
    return _stems(" ".join([names.note_name(summary.path), summary.title, summary.tags or "", *declared]))


def _stems(text: str) -> frozenset[str]:
    words = [word for word in words_of(text)[:_MOST_WORDS] if term_of(word) not in STOP_TERMS]
    return frozenset([*map(term_of, words), *map(family_of, words)])
