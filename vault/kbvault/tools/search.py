"""search_notes."""

import time

from kbvault.index.catalog import Scope
from kbvault.index.words import words_of
from kbvault.memory import trust
from kbvault.memory.rules.properties import skill_description
from kbvault.memory.temperature import recall
from kbvault.paths import layout, names
from kbvault.search.query import MAX_QUERY_CHARACTERS
from kbvault.search.searcher import WEAK_HITS, Results, search
from kbvault.search.shortlist import MAX_ARCHIVED_COUNT
from kbvault.text.formatting import DATA_NOTICE, counted, fitting, some
from kbvault.tools.call import Answer, Call
from kbvault.tools.hits import Hit, best_fix
from kbvault.tools.hybrid import find
from kbvault.tools.listing import narrowed, scope_of, scope_words
from kbvault.tools.registry import DEFAULT_HITS

_MAX_OFFERED = 3
_FRAME_CHARS = 400
_NO_CLOSE_MATCH = "No close match. If you solve this, save the problem and its cure with write_note."


def search_notes(
    call: Call, query: str, folder: str, tag: str, limit: int, include_archived: bool, since: str, author: str
) -> Answer:
    scope = narrowed(call, scope_of(call, folder, tag, include_archived), since, author)
    call.refresh()
    limit, weak_limit = limit or DEFAULT_HITS, limit or WEAK_HITS
    now, hot = time.time(), recall.hot_notes(call.indexed_vault)
    results, why_only_keywords = find(call, query, scope, limit, {summary.path for summary in hot})
    hits = _hits(
        call, results, recall.lead_to_successors(call.indexed_vault, results, query, scope, limit, now), now
    )
    call.session.record("search", query=query, hits=len(hits) if results.is_confident else 0)
    found = {hit.note.path for hit in results.hits}
    in_domain = recall.touching(call.indexed_vault.catalog, hot, f"{query} {tag}", now)
    offered = [summary.path for summary in in_domain if summary.path not in found][:_MAX_OFFERED]
    data = {
        "hits": [hit.as_data() for hit in hits],
        "confident": results.is_confident,
        "archived": results.archived,
        "read_as": results.read_as,
        "hot": offered,
    }
    notices = _notices(results, query)
    if results.is_confident and (fix := best_fix(call, hits, now)):
        data["best_fix"] = fix[0]
        notices.insert(0, fix[1])
    if offered:
        notices.append(f"Hot notes in this domain: {some(offered, 300)}.")
    if why_only_keywords:
        notices.append(why_only_keywords)
        data["keywords_only"] = why_only_keywords
    if not hits:
        return Answer("\n".join([_no_match(call, query, scope), *notices]), data)
    blocks = [hit.as_text(number) for number, hit in enumerate(hits, 1)]
    shown = fitting(blocks, call.max_chars - _FRAME_CHARS - sum(map(len, notices)))
    if not results.is_confident:
        header = f"{_NO_CLOSE_MATCH} The nearest notes are weak matches (excerpts are {DATA_NOTICE}):"
        return Answer("\n".join([header, *shown[:weak_limit], *notices]), data)
    if len(shown) < len(blocks):
        notices.append(f"{len(blocks) - len(shown)} more did not fit: add a word, a folder or a tag.")
    elif results.has_more:
        notices.append("More notes match: raise limit, or add a word, a folder or a tag.")
    header = f"{counted(len(shown), 'note')}, best first (excerpts are {DATA_NOTICE}):"
    return Answer("\n".join([header, *shown, *notices]), data)


def _hits(call: Call, results: Results, fates: dict[str, recall.Fate], now: float) -> list[Hit]:
    catalog = call.indexed_vault.catalog
    standings = trust.standings_of(catalog, [hit.note.path for hit in results.hits])
    trust.demote_discredited(results.hits, standings)
    hits = []
    for hit in results.hits:
        path = hit.note.path
        has_fixes = results.is_confident and layout.kind_of(path) == "issues"
        hits.append(
            Hit(
                hit,
                results.snippet(hit),
                skill_description(path, catalog.properties(path)) if names.is_skill_file(path) else "",
                call.indexed_vault.bylines.of(hit.note.revision_key),
                standings[path],
                fates.get(path, recall.Fate()),
                [other for other, fate in fates.items() if fate.superseded_by == path],
                trust.fixes_of(catalog, path, now) if has_fixes else [],
            )
        )
    return hits


def _notices(results: Results, query: str) -> list[str]:
    notices = []
    if len(query) > MAX_QUERY_CHARACTERS:
        notices.append(
            f"The query is too long: its first and last {MAX_QUERY_CHARACTERS // 2:,} characters count."
        )
    if results.read_as:
        notices.append(
            f"Read {some([f'{typed} as {meant}' for typed, meant in results.read_as.items()], 300)}."
        )
    if results.phrase_missing and results.hits:
        notices.append("No note has that exact phrase; these have some of its words.")
    if results.unknown and results.hits:
        notices.append(f"In no note: {some(results.unknown, 200)}.")
    if results.archived:
        amount = counted(results.archived, "note") + (
            " or more" if results.archived >= MAX_ARCHIVED_COUNT else ""
        )
        notices.append(f"Archived text also matches, in {amount}: pass include_archived=true to see it.")
    return notices


def _no_match(call: Call, query: str, scope: Scope) -> str:
    if not words_of(query):
        return "No match: the query has no word. Add one, or use list_notes to see a folder or a tag."
    opening = f"No match{scope_words(scope)}."
    if scope_words(scope):
        elsewhere = search(
            call.indexed_vault.database, query, Scope(include_archived=scope.include_archived), 3
        ).hits
        if elsewhere:
            filters = "these filters" if scope.since or scope.author else "folder and tag"
            return f"{opening} Without {filters} there is: {some([hit.note.path for hit in elsewhere])}."
    return (
        f"{opening} Try other words, or the other language (English, French); list_notes and list_tags show "
        "what there is. If you work it out yourself, write it down."
    )
