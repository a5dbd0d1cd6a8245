"""What a search has found: the same error, a similar one, a note that is close by its words, or nothing."""

import time
from typing import Literal, NamedTuple

from kbvault.index import error_table
from kbvault.index.catalog import Scope
from kbvault.index.words import terms_of
from kbvault.markdown.quoted_errors import sets_apart
from kbvault.memory.rules.properties import applies_to, skill_description
from kbvault.paths import layout, names
from kbvault.search.known_errors import ErrorMatch, Holder
from kbvault.search.ranking import Candidate
from kbvault.search.searcher import WEAK_HITS, Results, load_candidates, opening_of
from kbvault.text.error_lines import is_report
from kbvault.text.signatures import Signature, own_words
from kbvault.tools import best_fix, trust
from kbvault.tools.call import Call
from kbvault.tools.hits import Hit
from kbvault.tools.recall import Fate, fate_of

_MOST_HOLDERS = 12  # whose fixes are weighed
_MOST_LINKS = 20
_HELD_SHARE = 0.75  # of an error's words, by a note that tells of it without showing it


class SearchVerdict(NamedTuple):
    match: Literal["same", "similar", "close", "none"]
    hits: list[Hit]
    offer: best_fix.OfferedFix | None = None
    difference: tuple[str, str] = ("", "")  # what only the note has, and what only the query has

    @property
    def is_confident(self) -> bool:
        return self.match in ("same", "close")


class Judge:
    """Make one for each search. A model copies any cure that it sees, so none is shown for another error."""

    def __init__(self, call: Call, scope: Scope, match: ErrorMatch) -> None:
        self._call, self._scope, self._match = call, scope, match
        self._catalog, self._database = call.indexed_vault.catalog, call.indexed_vault.database
        self._trust = trust.Trust(call.indexed_vault)
        self._in_scope: set[int] | None = None

    def same_error(self, limit: int) -> SearchVerdict | None:
        """Answer from the notes that show the query's error, if the scope has one, or a fix of one."""
        holders = self._match.same
        if len(holders) > _MOST_HOLDERS:
            holders = sorted(holders, key=self._promise, reverse=True)[:_MOST_HOLDERS]
        fixes = {holder.path: self._trust.fixes_of(holder.path) for holder in holders}
        hits: dict[str, Hit] = {}
        kept = []
        for holder in holders:
            if self._is_in_scope(holder.path):
                shown = self._holder_hits([holder], fixes)
            else:
                shown = self._openings([fix.path for fix in fixes[holder.path]])
            successors = self._openings([hit.fate.superseded_by for hit in shown if hit.fate.superseded_by])
            kept += [holder] * bool(shown)
            for hit in successors + shown:
                hits.setdefault(hit.passage.note.path, hit)
        if not kept:
            return None
        offer = best_fix.for_error(self._call, self._trust, kept, fixes)

        def rank(hit: Hit) -> tuple[bool, bool]:
            paths = [hit.passage.note.path, *(fix.path for fix in hit.fixes)]
            return hit.standing.is_discredited or any(hit.fate), not (offer and offer.fix.path in paths)

        return SearchVerdict("same", sorted(hits.values(), key=rank)[:limit], offer)

    def with_more(
        self, verdict: SearchVerdict, results: Results, fates: dict[str, Fate], limit: int
    ) -> SearchVerdict:
        """Add the notes that share words with a known error."""
        more = [self._without_cure(hit) for hit in self._ranked_hits(results, fates)]
        return verdict._replace(hits=_distinct([*verdict.hits, *more])[:limit])

    def listing(self, results: Results) -> SearchVerdict:
        """Show notes that no words were asked of."""
        fates = {hit.note.path: self._fate(hit.note.path) for hit in results.hits}
        hits = self._with_fixes([_excerpted(hit, results) for hit in self._ranked_hits(results, fates)])
        return SearchVerdict("close" if hits else "none", hits)

    def by_words(self, query: str, results: Results, fates: dict[str, Fate], limit: int) -> SearchVerdict:
        """Judge a query whose error, if it has one, no note shows. `limit` is 0 if none was asked for."""
        hits, signature = self._ranked_hits(results, fates), self._match.signature
        has_account = is_report(query)
        places = {hit.passage.note.path: place for place, hit in enumerate(hits)}
        similar = sorted(
            (holder for holder in self._match.similar if self._is_in_scope(holder.path)),
            key=lambda holder: (-round(holder.likeness.score, 1), places.get(holder.path, len(hits))),
        )[:WEAK_HITS]
        if similar and has_account:  # its account says more than a likeness of one line
            similar = [holder for holder in similar if places.get(holder.path) == 0]
        if similar:
            brief = [hit._replace(is_brief=True) for hit in self._holder_hits(similar, {})]
            hits = _distinct([*brief, *map(self._without_cure, hits)])[: limit or len(brief)]
            return SearchVerdict("similar", hits, difference=similar[0].likeness.difference())
        tells_of_it = not signature or any(_tells_of(hit, signature) for hit in hits[:1])
        if signature:
            # A note may be close to a report's account, whatever it says of the error in it.
            is_near = [hit.passage.is_close and (has_account or _tells_of(hit, signature)) for hit in hits]
            hits = [
                hit if near and not self._is_about_another_error(hit) else self._without_cure(hit)
                for hit, near in zip(hits, is_near, strict=True)
            ]
        hits = [hit if hit.is_brief else _excerpted(hit, results) for hit in hits]
        if not results.is_confident or not hits or hits[0].is_brief:
            return SearchVerdict("none", hits)
        hits = self._with_fixes(hits)
        is_answer = hits[0].passage.is_close and tells_of_it
        return SearchVerdict(
            "close", hits, best_fix.for_hit(self._call, self._trust, hits[0]) if is_answer else None
        )

    def _promise(self, holder: Holder) -> tuple[bool, bool, int]:
        """Among many notes of one error, those that are linked, or that say more, are likelier to cure it."""
        path, note = holder.path, self._catalog.note(holder.path)
        is_linked = self._catalog.backlinks(path) or self._catalog.links_from(path).resolved
        return (
            self._is_in_scope(path),
            bool(is_linked) or layout.kind_of(path) != "issues",
            note.size if note else 0,
        )

    def _with_fixes(self, hits: list[Hit]) -> list[Hit]:
        return [
            hit._replace(fixes=self._trust.fixes_of(hit.passage.note.path))
            if not hit.is_brief and layout.kind_of(hit.passage.note.path) == "issues"
            else hit
            for hit in hits
        ]

    def _fate(self, path: str) -> Fate:
        return fate_of(self._catalog, path, self._catalog.properties(path), time.time())

    def _ranked_hits(self, results: Results, fates: dict[str, Fate]) -> list[Hit]:
        standings = self._trust.standings([hit.note.path for hit in results.hits])
        trust.demote_discredited(results.hits, standings)
        said = self._catalog.properties_of(list(standings))
        hits = []
        for passage in results.hits:
            path = passage.note.path
            hits.append(
                Hit(
                    passage,
                    "",
                    skill_description(path, said.get(path, {})),
                    self._call.indexed_vault.bylines.of(passage.note.revision_key),
                    standings[path],
                    fates.get(path, Fate()),
                    [other for other, fate in fates.items() if fate.superseded_by == path],
                    [],
                    applies_to(said.get(path, {})),
                )
            )
        return hits

    def _holder_hits(self, holders: list[Holder], fixes: dict[str, list[trust.Fix]]) -> list[Hit]:
        return [
            self._hit(passage, holder.likeness.theirs.line)._replace(fixes=fixes.get(holder.path, []))
            for holder in holders
            for passage in load_candidates(
                self._database, error_table.passage_of(self._database, holder.stored)
            )
        ]

    def _openings(self, paths: list[str]) -> list[Hit]:
        passages = (opening_of(self._database, path) for path in paths if self._is_in_scope(path))
        return [self._hit(passage, "") for passage in passages if passage]

    def _hit(self, passage: Candidate, excerpt: str) -> Hit:
        path = passage.note.path
        said = self._catalog.properties(path)
        byline = self._call.indexed_vault.bylines.of(passage.note.revision_key)
        fate = self._fate(path)
        return Hit(passage, excerpt, "", byline, self._trust.standing(path), fate, [], [], applies_to(said))

    def _without_cure(self, hit: Hit) -> Hit:
        errors = error_table.shown_by(self._database, hit.passage.note.path)
        within = [error for error in errors if error.start >= hit.passage.start] or errors
        line = within[0].output.errors[0].line if errors else ""
        return hit._replace(snippet=line, description="", is_brief=True)

    def _is_about_another_error(self, hit: Hit) -> bool:
        """Whether a note, or an issue that it is linked with, shows an error. It is not the query's."""
        path = hit.passage.note.path
        if names.is_platform_path(path) or sets_apart(f"{hit.passage.heading}\n{hit.passage.text}"):
            return True
        related = [path]
        if layout.kind_of(path) != "issues":
            linked = [*self._catalog.links_from(path).resolved, *self._catalog.backlinks(path, "issues")]
            related += [other for other in linked[:_MOST_LINKS] if layout.kind_of(other) == "issues"]
        return any(error_table.shown_by(self._database, other) for other in related)

    def _is_in_scope(self, path: str) -> bool:
        if not self._scope.is_narrowed:
            return True
        if self._in_scope is None:
            self._in_scope = set(self._catalog.file_ids(self._scope))
        return self._catalog.file_id(path) in self._in_scope


def _tells_of(hit: Hit, signature: Signature) -> bool:
    """Whether a note has the words of an error, and all of its names."""
    held = set(terms_of(f"{hit.passage.note.title}\n{hit.passage.heading}\n{hit.passage.text}"))
    words = own_words(signature.words)
    missing = {word for word in words if not held.issuperset(terms_of(word))}
    has_enough = len(missing) < (1 - _HELD_SHARE) * len(words)
    return bool(signature.tells) and has_enough and missing.isdisjoint(signature.names)


def _excerpted(hit: Hit, results: Results) -> Hit:
    return hit._replace(snippet=results.snippet(hit.passage))


def _distinct(hits: list[Hit]) -> list[Hit]:
    first: dict[str, Hit] = {}
    for hit in hits:
        first.setdefault(hit.passage.note.path, hit)
    return list(first.values())
