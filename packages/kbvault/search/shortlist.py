"""The first stage of a search: the passages worth a close look, from the full-text index.

Scoring every match would take ten times as long in a vault ten times the size. So where the words are
common, only the matches most likely to win are scored: those with the words in the note's name, those
where they stand out, and those with several of them.
"""

import json
from collections.abc import Iterable
from itertools import accumulate, combinations
from operator import itemgetter

from kbvault.index.catalog import Catalog, Scope
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.entries import ARCHIVED_MARK, NAMED, STRONG, folder_mark, name_mark, note_mark, tag_mark
from kbvault.search.concepts import SHORT_QUERY, Concept, Vocabulary
from kbvault.search.query import Phrase
from kbvault.search.ranking import LENGTH_EFFECT, SATURATION

SCORED_PER_WORD = 500  # with fewer matches than this for each word, all are scored
MAX_ARCHIVED_COUNT = 1000
_PER_ROUTE = 150
_LEADING_WORDS = 6
_PASSAGES_PER_NOTE = 3
_ROWS_PER_NOTE = 5
_MAX_POSTINGS = 30_000
_MATCHES_PER_READ = 40  # reading one passage takes as long as stepping through this many matches
_COLUMN_WEIGHTS = "3.0, 2.0, 1.0, 0.0"  # name, heading, body, marks


class Shortlist:
    def __init__(
        self, database: Database, concepts: list[Concept], required: list[Phrase], scope: Scope
    ) -> None:
        self._database = database
        self._concepts = sorted(concepts, key=lambda concept: concept.passages)
        self._scope = scope
        self._conditions = [_phrase(phrase) for phrase in required]
        self._in_files, self._file_ids = "", []
        if scope.since or scope.author:
            self._in_files = f" AND rowid >> {PASSAGE_BITS} IN (SELECT value FROM json_each(?))"
            self._file_ids = [json.dumps(Catalog(database).file_ids(scope))]
        if scope.folder:
            self._conditions.append(_phrase([folder_mark(scope.folder)]))
        if scope.tag:
            marks = [tag_mark(scope.tag), *map(note_mark, Catalog(database).heavily_tagged(scope.tag))]
            self._conditions.append(_any(_phrase([mark]) for mark in marks))

    def passages(self, notes: int, identifiers: list[Phrase]) -> list[int]:
        """Return the ids of the best few passages in each of the best `notes` notes."""
        is_common = _matches(self._concepts) > SCORED_PER_WORD * len(self._concepts)
        any_word = _any(map(_forms, self._affordable()))
        if not is_common:
            scored = self._scored_by_index(any_word, None, notes)
        elif self._all_words_suffice(notes):
            scored = self._scored_by_index(_all(map(_forms, self._concepts)), None, notes)
        elif _matches(self._affordable()) > _MATCHES_PER_READ * len(promising := self._promising()):
            scored = self._scored_by_reading(promising)
        else:
            scored = self._scored_by_index(any_word, promising, notes)
        best = _best_notes(scored, notes)
        exact = [self._newest(_phrase(identifier), notes) for identifier in identifiers[:_LEADING_WORDS]]
        return list(dict.fromkeys([*best, *(passage for found in exact for passage in found)]))

    def named(self, words: list[str], notes: int) -> list[int]:
        """Return the first passage of each note whose file name, title or alias is exactly these words."""
        return self._newest(_phrase([name_mark(words)]), notes)

    def archived_notes(self) -> int:
        """Count the notes with a match that is left out. In a long question, one word is not a match."""
        if self._scope.include_archived:
            return 0
        words = [_forms(concept) for concept in self._concepts[:_LEADING_WORDS]]
        wanted = _any(words) if len(words) <= 3 else _any(map(_all, combinations(words, 2)))
        count: int = self._database.value(
            f"SELECT count(*) FROM (SELECT DISTINCT rowid >> {PASSAGE_BITS} FROM fulltext "
            f"WHERE fulltext MATCH ?{self._in_files} LIMIT {MAX_ARCHIVED_COUNT})",
            (_all([_phrase([ARCHIVED_MARK]), wanted, *self._conditions]), *self._file_ids),
        )
        return count

    def _all_words_suffice(self, notes: int) -> bool:
        """Whether the passages with all of a short query's words fill the list, yet are few to score."""
        if not 1 < len(self._concepts) <= SHORT_QUERY:
            return False
        found = self._some(_all(map(_forms, self._concepts)), SCORED_PER_WORD, "")
        return len(found) < SCORED_PER_WORD and len({passage >> PASSAGE_BITS for passage in found}) >= notes

    def _scored_by_index(self, words: str, among: list[int] | None, notes: int) -> list[tuple[int, float]]:
        """Best first, which here is lowest. The index steps through every match, wanted or not."""
        sql = f"SELECT rowid, bm25(fulltext, {_COLUMN_WEIGHTS}) FROM fulltext WHERE fulltext MATCH ?"
        sql += self._in_files
        values = [self._live(words), *self._file_ids]
        if among is not None:
            # The plus sign keeps SQLite from running the full-text query anew for each id.
            sql += " AND +rowid IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(among))
        sql += " ORDER BY 2, 1 DESC LIMIT ?"
        scored = self._database.rows(sql, [*values, _ROWS_PER_NOTE * notes])
        if len(scored) == _ROWS_PER_NOTE * notes and len({row[0] >> PASSAGE_BITS for row in scored}) < notes:
            return self._database.rows(sql, [*values, -1])  # a few long notes took all the room
        return scored

    def _scored_by_reading(self, passages: list[int]) -> list[tuple[int, float]]:
        """Much the same BM25, at a cost that does not grow with the vault."""
        vocabulary = Vocabulary(self._database)
        words = [
            ([f" {form} " for form in concept.forms], vocabulary.idf(concept.passages))
            for concept in self._concepts
        ]
        rows = self._database.rows(
            "SELECT p.id, name_terms, heading_terms, body_terms FROM json_each(?) "
            "CROSS JOIN passages p ON p.id = value",
            (json.dumps(sorted(passages, reverse=True)),),
        )
        scored = []
        for passage, name, heading, body in rows:
            terms = f" {name} | {name} | {name} | {heading} | {heading} | {body} "
            half_way = SATURATION * (1 - LENGTH_EFFECT + LENGTH_EFFECT * len(body) / vocabulary.mean_length)
            score = 0.0
            for forms, idf in words:
                count = sum(map(terms.count, forms))
                score -= idf * count / (count + half_way)
            scored.append((passage, score))
        return sorted(scored, key=itemgetter(1))

    def _affordable(self) -> list[Concept]:
        """A question's commonest words cost the most and tell the least: they wait for the second stage."""
        totals = accumulate(concept.passages for concept in self._concepts)
        return self._concepts[: max(3, sum(total <= _MAX_POSTINGS for total in totals))]

    def _promising(self) -> list[int]:
        leading = self._concepts[:_LEADING_WORDS]
        routes = []
        if len(leading) > 1:
            routes += [_all(_forms(concept, mark) for concept in leading[:3]) for mark in (NAMED, STRONG)]
            routes += [_all(_forms(concept) for concept in leading[:3])]
        if len(leading) > 2:
            routes += [_all(map(_forms, pair)) for pair in combinations(leading[:4], 2)]
            routes += [_all(_forms(concept, STRONG) for concept in pair) for pair in combinations(leading, 2)]
        found = {passage for route in routes for passage in self._newest(route, _PER_ROUTE)}
        for concept in leading:
            if concept.passages <= _PER_ROUTE:
                found.update(self._newest(_forms(concept), 2 * _PER_ROUTE))
                continue
            own: set[int] = set()
            for mark in (NAMED, STRONG, ""):
                if len(own) < _PER_ROUTE:
                    own.update(self._newest(_forms(concept, mark), _PER_ROUTE))
            found |= own
        return list(found)

    def _newest(self, expression: str, limit: int) -> list[int]:
        return self._some(expression, limit, "ORDER BY rowid DESC")

    def _some(self, expression: str, limit: int, order: str) -> list[int]:
        """The ids come as one value, since handing over a row costs more than finding it."""
        found = self._database.value(
            "SELECT json_group_array(rowid) FROM "
            f"(SELECT rowid FROM fulltext WHERE fulltext MATCH ?{self._in_files} {order} LIMIT ?)",
            (self._live(expression), *self._file_ids, limit),
        )
        passages: list[int] = json.loads(found)
        return passages

    def _live(self, expression: str) -> str:
        scoped = _all([expression, *self._conditions])
        return scoped if self._scope.include_archived else f"{scoped} NOT {_phrase([ARCHIVED_MARK])}"


def _matches(concepts: list[Concept]) -> int:
    return sum(concept.passages for concept in concepts)


def _best_notes(scored: list[tuple[int, float]], notes: int) -> list[int]:
    passages: dict[int, list[int]] = {}
    scores: dict[int, float] = {}
    for passage, score in scored:
        note = passage >> PASSAGE_BITS
        if note not in passages:
            passages[note], scores[note] = [passage], score
        elif len(passages[note]) < _PASSAGES_PER_NOTE:
            passages[note].append(passage)
            scores[note] += score / 3
    return [passage for note in sorted(scores, key=scores.__getitem__)[:notes] for passage in passages[note]]


def _phrase(terms: Iterable[str]) -> str:
    """Terms hold no ASCII punctuation, so the quotes cannot be escaped from."""
    return '"' + " ".join(terms) + '"'


def _forms(concept: Concept, mark: str = "") -> str:
    return _any(_phrase([mark + form]) for form in concept.forms)


def _any(expressions: Iterable[str]) -> str:
    return "(" + " OR ".join(expressions) + ")"


def _all(expressions: Iterable[str]) -> str:
    return "(" + " AND ".join(expressions) + ")"
