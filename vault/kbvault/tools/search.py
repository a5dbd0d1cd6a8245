"""search_notes."""

import time
from typing import Any

from kbvault.index.catalog import Scope
from kbvault.index.words import words_of
from kbvault.memory.temperature import recall
from kbvault.paths import layout
from kbvault.search.query import MAX_QUERY_CHARACTERS
from kbvault.search.ranking import Candidate
from kbvault.search.searcher import WEAK_HITS, Results, search
from kbvault.search.shortlist import MAX_ARCHIVED_COUNT
from kbvault.text.formatting import DATA_NOTICE, age, counted, fitting, one_line, some, timestamp
from kbvault.tools.call import Answer, Call
from kbvault.tools.hybrid import find
from kbvault.tools.listing import scope_of, scope_words, titled
from kbvault.tools.registry import DEFAULT_HITS

_MAX_FIXES = 3
_MAX_OFFERED = 3
_FRAME_CHARS = 400
_NO_CLOSE_MATCH = "No close match. If you solve this, save the problem and its cure with write_note."


def search_notes(call: Call, query: str, folder: str, tag: str, limit: int, include_archived: bool) -> Answer:
    scope = scope_of(call, folder, tag, include_archived)
    call.refresh()
    limit, weak_limit = limit or DEFAULT_HITS, limit or WEAK_HITS
    now, hot = time.time(), recall.hot_notes(call.indexed_vault)
    results, why_only_keywords = find(call, query, scope, limit, {summary.path for summary in hot})
    fates = recall.lead_to_successors(call.indexed_vault, results, query, scope, limit, now)
    call.session.record("search", query=query, hits=len(results.hits))
    hits = [_describe(call, results, hit, fates) for hit in results.hits]
    notices = _notices(results)
    if len(query) > MAX_QUERY_CHARACTERS:
        notices.append(
            f"The query is too long: its first and last {MAX_QUERY_CHARACTERS // 2:,} characters count."
        )
    data = {
        "hits": hits,
        "confident": results.is_confident,
        "archived": results.archived,
        "read_as": results.read_as,
    }
    found = {hit.note.path for hit in results.hits}
    offered = [
        summary.path for summary in recall.touching(hot, f"{query} {tag}", now) if summary.path not in found
    ]
    if offered:
        notices.append(f"Hot notes in this domain: {some(offered[:_MAX_OFFERED], 300)}.")
    data["hot"] = offered[:_MAX_OFFERED]
    if why_only_keywords:
        notices.append(why_only_keywords)
        data["keywords_only"] = why_only_keywords
    if not hits:
        return Answer("\n".join([_no_match(call, query, scope), *notices]), data)
    blocks = [_block(number, *pair) for number, pair in enumerate(zip(results.hits, hits, strict=True), 1)]
    room = call.max_chars - _FRAME_CHARS - sum(map(len, notices))
    if not results.is_confident:
        header = f"{_NO_CLOSE_MATCH} The nearest notes are weak matches (excerpts are {DATA_NOTICE}):"
        return Answer("\n".join([header, *fitting(blocks[:weak_limit], room), *notices]), data)
    shown = fitting(blocks, room)
    if len(shown) < len(blocks):
        notices.append(f"{len(blocks) - len(shown)} more did not fit: add a word, a folder or a tag.")
    elif results.has_more:
        notices.append("More notes match: raise limit, or add a word, a folder or a tag.")
    header = f"{counted(len(shown), 'note')}, best first (excerpts are {DATA_NOTICE}):"
    return Answer("\n".join([header, *shown, *notices]), data)


def _describe(call: Call, results: Results, hit: Candidate, fates: dict[str, recall.Fate]) -> dict[str, Any]:
    path = hit.note.path
    has_fixes = results.is_confident and layout.kind_of(path) == "issues"
    return {
        "path": path,
        "title": hit.note.title,
        "section": "" if hit.heading == hit.note.title else hit.heading,
        "snippet": results.snippet(hit),
        "modified": timestamp(hit.note.modified),
        "score": round(hit.score, 3),
        "archived": hit.archived,
        "fixes": call.indexed_vault.catalog.backlinks(path, "fixes") if has_fixes else [],
        **fates.get(path, recall.Fate())._asdict(),
        "supersedes": [other for other, fate in fates.items() if fate.superseded_by == path],
    }


def _block(number: int, hit: Candidate, facts: dict[str, Any]) -> str:
    section = f' · section "{one_line(facts["section"], 200)}"' if facts["section"] else ""
    archived = " · archived" if hit.archived else ""
    lines = [f"{number}. {titled(hit.note)}{section} · {age(hit.note.modified)}{archived}"]
    if facts["snippet"]:
        lines.append(f"   > {one_line(facts['snippet'], 300)}")
    if fate := str(recall.Fate(facts["superseded_by"], facts["expired"])):
        lines.append(f"   {fate}")
    if facts["supersedes"]:
        lines.append(f"   Supersedes {some(facts['supersedes'], 200)}.")
    if facts["fixes"]:
        lines.append(f"   Fixed by: {some(facts['fixes'], 100 * _MAX_FIXES)}")
    return "\n".join(lines)


def _notices(results: Results) -> list[str]:
    notices = []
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
            return f"{opening} Without folder and tag there is: {some([hit.note.path for hit in elsewhere])}."
    return (
        f"{opening} Try other words, or the other language (English, French); list_notes and list_tags show "
        "what there is. If you work it out yourself, write it down."
    )
