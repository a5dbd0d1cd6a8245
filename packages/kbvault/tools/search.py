"""search_notes."""

import re
import time
from typing import Any

from kbvault.index.catalog import Scope
from kbvault.index.words import words_of
from kbvault.search.known_errors import match_error
from kbvault.search.query import MAX_QUERY_CHARACTERS, parse_query, plain_query
from kbvault.search.searcher import WEAK_HITS, Results, opening_of, search
from kbvault.search.shortlist import MAX_ARCHIVED_COUNT
from kbvault.store import spool
from kbvault.text.formatting import DATA_NOTICE, counted, fitting, one_line, some
from kbvault.tools import recall
from kbvault.tools.call import Answer, Call
from kbvault.tools.hybrid import find
from kbvault.tools.listing import narrowed, scope_of, scope_words
from kbvault.tools.registry import DEFAULT_HITS
from kbvault.tools.verdict import Judge, SearchVerdict

_MAX_OFFERED = 3
_FRAME_CHARS = 400
_TAG_ALONE = re.compile(r"#[^\s#]*[^\s#\d][^\s#]*")
_SAVE_IT = "If you solve this, save the problem and its cure with write_note."


def search_notes(
    call: Call, query: str, folder: str, tag: str, limit: int, include_archived: bool, since: str, author: str
) -> Answer:
    query = plain_query(query.lstrip("\ufeff")).strip()
    scope = narrowed(call, scope_of(call, folder, tag, include_archived), since, author)
    call.refresh()
    if not tag and _TAG_ALONE.fullmatch(query):
        tagged = scope._replace(tag=scope_of(call, "", query).tag)
        if call.indexed_vault.catalog.count(tagged)[0]:  # or else it is a word, as `#include` is
            query, scope = "", tagged
    match = match_error(call.indexed_vault.database, query)
    judge, most = Judge(call, scope, match), limit or DEFAULT_HITS
    results, offered, elsewhere, why_only_keywords = Results(), [], [], ""
    verdict = judge.same_error(limit or WEAK_HITS)
    if scope.tag and not query:
        results = _latest(call, scope, most)
        verdict = judge.listing(results)
    elif verdict is None or limit > len(verdict.hits):  # a known error needs no ranking, unless more is asked
        now, hot = time.time(), recall.hot_notes(call.indexed_vault)
        parsed = parse_query(query)
        results, why_only_keywords = find(call, parsed, scope, most, {summary.path for summary in hot})
        fates = recall.lead_to_successors(call.indexed_vault, results, parsed, scope, most, now)
        if verdict:
            verdict = judge.with_more(verdict, results, fates, most)
        else:
            verdict = judge.by_words(query, results, fates, limit)
        if not verdict.hits and scope_words(scope):
            whole = Scope(include_archived=scope.include_archived)
            elsewhere = [hit.note.path for hit in search(call.indexed_vault.database, parsed, whole, 3).hits]
        found = {hit.note.path for hit in results.hits}
        in_domain = recall.touching(call.indexed_vault.catalog, hot, f"{query} {tag}", now)
        offered = [summary.path for summary in in_domain if summary.path not in found][:_MAX_OFFERED]
    signature = spool.as_signature(match.signature, query)
    _record(call, query or (scope.tag and f"#{scope.tag}"), verdict, signature)
    data: dict[str, Any] = {
        "hits": [hit.as_data() for hit in verdict.hits],
        "confident": verdict.is_confident,
        "match": verdict.match,
        "archived": results.archived,
        "read_as": results.read_as,
        "hot": offered,
    }
    if verdict.offer and verdict.offer.text:
        data["best_fix"] = verdict.offer.as_data()
    notices = _notices(call, Results() if verdict.match in ("same", "similar") else results, query)
    if offered and verdict.match not in ("same", "similar"):
        notices.append(f"Hot notes in this domain: {some(offered, 300)}.")
    if why_only_keywords:
        notices.append(why_only_keywords)
        data["keywords_only"] = why_only_keywords
    if not verdict.hits:
        opening = _no_match(call, query, scope, elsewhere, is_error=bool(match.signature))
        return Answer("\n".join([opening, *notices]), data)
    return Answer(_as_text(call, verdict, results, limit, notices), data)


def _latest(call: Call, scope: Scope, limit: int) -> Results:
    notes = call.indexed_vault.catalog.notes(scope, limit=limit + 1)
    passages = (
        opening_of(call.indexed_vault.database, note.path, include_archived=scope.include_archived)
        for note in notes[:limit]
    )
    archived = call.indexed_vault.catalog.count(scope)[1]
    return Results(list(filter(None, passages)), has_more=len(notes) > limit, archived=archived)


def _record(call: Call, query: str, verdict: SearchVerdict, signature: str) -> None:
    offer, hits = verdict.offer, len(verdict.hits) if verdict.is_confident else 0
    fix = offer.fix.path if offer else ""
    call.session.record("search", query=query, hits=hits, signature=signature, match=verdict.match, fix=fix)
    if offer and offer.text:
        call.session.record("read", path=offer.fix.path)
        call.session.seen.quoted(offer.fix.path, offer.fix.edition)


def _as_text(call: Call, verdict: SearchVerdict, results: Results, limit: int, notices: list[str]) -> str:
    opening = _opening(call, verdict)
    blocks = [hit.as_text(number) for number, hit in enumerate(verdict.hits, 1)]
    shown = fitting(blocks, call.max_chars - _FRAME_CHARS - len(opening) - sum(map(len, notices)))
    if verdict.match != "close":
        return "\n".join([opening, *shown[: limit or WEAK_HITS], *notices])
    if len(shown) < len(blocks):
        notices.append(f"{len(blocks) - len(shown)} more did not fit: add a word, a folder or a tag.")
    elif results.has_more:
        notices.append("More notes match: raise limit, or add a word, a folder or a tag.")
    header = f"{counted(len(shown), 'note')}, best first (excerpts are {DATA_NOTICE}):"
    return "\n".join(filter(None, [opening, header, *shown, *notices]))


def _opening(call: Call, verdict: SearchVerdict) -> str:
    excerpts, fix = f"(excerpts are {DATA_NOTICE}):", verdict.offer.as_text() if verdict.offer else ""
    if verdict.match == "close":
        return fix
    if verdict.match == "none":
        advice = f" {_SAVE_IT}" * call.freshness.complete
        return f"No close match.{advice} The nearest notes are weak matches {excerpts}"
    if verdict.match == "similar":
        return (
            f"Similar error: {_difference(verdict)}. Its fix may be wrong for you, so work from your own "
            "error. If that is only another name for the same thing, read_note leads to the cure.\n"
            f"Seen in {excerpts}"
        )
    if fix:
        return f"Same error.\n{fix}\nSeen in {excerpts}"
    if not call.freshness.complete:
        return f"Same error. Its fix may not be indexed yet.\nSeen in {excerpts}"
    link = f'fixes: "[[{one_line(verdict.hits[0].passage.note.path.removesuffix(".md"), 300)}]]"'
    lack = "no fix that still holds" if any(hit.fixes for hit in verdict.hits) else "no fix yet"
    return (
        f"Same error, but it has {lack}; read_note shows what is known. If you solve it, save the cure with "
        f"write_note, with {link} in its frontmatter.\nSeen in {excerpts}"
    )


def _difference(verdict: SearchVerdict) -> str:
    theirs, mine = (one_line(words, 160) for words in verdict.difference)
    if theirs and mine:
        return f"the note has {theirs}, you have {mine}"
    if theirs or mine:
        return f"the note also has {theirs}" if theirs else f"you also have {mine}"
    return "the note has the same words in another order"


def _notices(call: Call, results: Results, query: str) -> list[str]:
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
    if results.unknown and results.hits and call.freshness.complete:
        notices.append(f"In no note: {some(results.unknown, 200)}.")
    if results.archived:
        amount = counted(results.archived, "note") + (
            " or more" if results.archived >= MAX_ARCHIVED_COUNT else ""
        )
        notices.append(f"Archived text also matches, in {amount}: pass include_archived=true to see it.")
    return notices


def _no_match(call: Call, query: str, scope: Scope, elsewhere: list[str], *, is_error: bool) -> str:
    if not words_of(query) and (query or not scope.tag):
        return "No match: the query has no word. Add one, or use list_notes to see a folder or a tag."
    if not call.freshness.complete:
        return "Nothing matches among the notes that are indexed so far."
    opening = f"No {'close ' * is_error}match{scope_words(scope)}."
    if elsewhere:
        filters = "these filters" if scope.since or scope.author else "folder and tag"
        return f"{opening} Without {filters} there is: {some(elsewhere)}."
    if not query:
        return f"{opening} list_tags shows the tags in use."
    if is_error:
        return f"{opening} {_SAVE_IT}"
    return (
        f"{opening} Try other words, or the other language (English, French); list_notes and list_tags show "
        "what there is. If you work it out yourself, write it down."
    )
