"""A search from end to end."""

import json
from collections.abc import Container
from dataclasses import dataclass, field

from kbvault.index.catalog import NoteInfo, Scope
from kbvault.index.database import PASSAGE_BITS, Database
from kbvault.index.words import words_of
from kbvault.paths.names import is_platform_path
from kbvault.search.concepts import SHORT_QUERY, Vocabulary
from kbvault.search.pasted import PastedText
from kbvault.search.query import Query
from kbvault.search.ranking import Candidate, Ranker, distinct
from kbvault.search.shortlist import Shortlist
from kbvault.search.snippets import snippet

WEAK_HITS = 3  # if none of the first few is close, only they are worth showing
_RERANKED_FOR_WORDS, _RERANKED_FOR_QUESTIONS = 30, 60
_NAMED = 1000  # more exactness than any number of identifiers gives
_HOT_BONUS = 1.02  # enough to win a tie, and no more


@dataclass(slots=True)
class Results:
    hits: list[Candidate] = field(default_factory=list)  # best first, one passage for each note
    has_more: bool = False
    is_confident: bool = False
    archived: int = 0  # notes with a match that was left out
    read_as: dict[str, str] = field(default_factory=dict)  # typos
    unknown: list[str] = field(default_factory=list)  # words that are in no note
    phrase_missing: bool = False  # so its words were searched apart
    weights: dict[str, float] = field(default_factory=dict)  # of the terms searched

    def snippet(self, hit: Candidate) -> str:
        held = {term: weight for term, weight in self.weights.items() if f" {term} " in hit.body_terms}
        return snippet(hit.text, held)


def search(database: Database, query: Query, scope: Scope, limit: int, hot: Container[str] = ()) -> Results:
    with database.transaction():
        vocabulary = Vocabulary(database)
        pasted = PastedText(vocabulary, query) if query.pasted else None
        concepts = pasted.concepts if pasted else vocabulary.concepts(query)
        known = pasted.leading() if pasted else distinct(concepts)
        results = Results(
            read_as={word: concept.read_as for word, concept in concepts.items() if concept.read_as},
        )
        if not pasted:
            results.unknown = [
                word.replace(" ", "") for word, concept in concepts.items() if not concept.forms
            ]
        if not known:
            return results
        depth = max(2 * limit, _RERANKED_FOR_WORDS if len(known) <= SHORT_QUERY else _RERANKED_FOR_QUESTIONS)
        shortlist = Shortlist(database, known, query.quoted, scope)
        passages, results.archived = shortlist.passages(depth, query.identifiers), shortlist.archived_notes()
        if query.quoted and not passages and not results.archived:
            shortlist, results.phrase_missing = Shortlist(database, known, [], scope), True
            passages = shortlist.passages(depth, query.identifiers)
            results.archived = shortlist.archived_notes()
        named = [] if pasted else shortlist.named(words_of(query.text), limit)
        candidates = load_candidates(database, list(dict.fromkeys(passages + named)))
        ranked = (pasted or Ranker(vocabulary, query, concepts)).best_per_note(candidates)
    named_notes = {passage >> PASSAGE_BITS for passage in named}
    for hit in ranked:
        if hit.id >> PASSAGE_BITS in named_notes:
            hit.exactness, hit.is_close = hit.exactness + _NAMED, True
        if hit.note.pinned == "hot" or (hit.note.path in hot and not hit.note.pinned):
            hit.score *= _HOT_BONUS
    ranked.sort(key=lambda hit: (-hit.exactness, -round(hit.score, 9), -hit.note.modified, hit.note.path))
    ranked = notes_before_records(ranked)
    results.hits, results.has_more = ranked[:limit], len(ranked) > limit
    results.is_confident = has_close_hit(ranked)
    for concept in known:
        for form, share in concept.forms.items():
            results.weights |= dict.fromkeys(form.split(), share * vocabulary.idf(concept.passages))
    return results


def notes_before_records(ranked: list[Candidate]) -> list[Candidate]:
    """Put the platform's pages after the close notes. A task's entry repeats the error that a note solves."""
    records = {hit.id for hit in ranked if hit.exactness < _NAMED and is_platform_path(hit.note.path)}
    end = max((n + 1 for n, hit in enumerate(ranked) if hit.is_close and hit.id not in records), default=0)
    return sorted(ranked[:end], key=lambda hit: hit.id in records) + ranked[end:]


def has_close_hit(ranked: list[Candidate]) -> bool:
    return any(hit.is_close for hit in ranked[:WEAK_HITS])


def load_candidates(database: Database, passages: list[int]) -> list[Candidate]:
    rows = database.rows(
        "SELECT p.id, heading, level, p.archived, start, text, f.name_terms, heading_terms, body_terms, "
        "f.path, title, modified, size, version, f.archived, pinned, problem, revision_key "
        "FROM json_each(?) CROSS JOIN passages p ON p.id = value "
        f"CROSS JOIN files f ON f.id = p.id >> {PASSAGE_BITS}",
        (json.dumps(passages),),
    )
    return [
        Candidate(
            number,
            NoteInfo(*note),
            heading,
            level,
            bool(archived),
            start,
            text,
            f" {name} ",
            f" {head} ",
            f" {body} ",
        )
        for number, heading, level, archived, start, text, name, head, body, *note in rows
    ]


def opening_of(database: Database, path: str, *, include_archived: bool = False) -> Candidate | None:
    """Load the first live passage of a note that has text, as a hit."""
    passages = database.rows(
        "SELECT passages.id FROM files CROSS JOIN passages "
        f"ON passages.id BETWEEN files.id << {PASSAGE_BITS} AND ((files.id + 1) << {PASSAGE_BITS}) - 1 "
        "WHERE path = ? AND passages.archived <= ? LIMIT 3",
        (path, include_archived),
    )
    candidates = load_candidates(database, [row[0] for row in passages])
    return min(candidates, key=lambda candidate: not candidate.text.strip(), default=None)
