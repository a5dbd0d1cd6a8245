"""The second stage of a search: a close look at the shortlist.

BM25F over the note's name, the heading and the text; a bonus for words that stand together; and, for
whole questions, the vocabulary of the best hits as further evidence (pseudo-relevance feedback).
"""

from collections import Counter
from dataclasses import dataclass, field
from itertools import compress, pairwise

from kbvault.index.catalog import NoteInfo
from kbvault.index.words import STOP_TERMS
from kbvault.search.concepts import SHORT_QUERY, Concept, Vocabulary
from kbvault.search.query import Query
from kbvault.text import logs
from kbvault.text.normalize import plain

SATURATION, LENGTH_EFFECT = 1.2, 0.75  # BM25's usual k1 and b
_NAME_WEIGHT, _HEADING_WEIGHT = 3.0, 2.0
_OTHER_SECTIONS_WEIGHT = 0.6
_NEARNESS_WEIGHT = 0.3
_NEAR_CHARACTERS = 40
_CLOSE_FOR_WORDS, _CLOSE_FOR_QUESTIONS = 0.5, 0.45  # a close hit holds over this share of the query, by IDF
_CLOSE_RUN = 5  # or so many of its words in a row, as the message within a line of a log
_FEEDBACK_NOTES, _FEEDBACK_TERMS, _FEEDBACK_WEIGHT = 5, 20, 0.5


@dataclass(slots=True)
class Candidate:
    """A passage. Its terms have a space at each end, so that a whole term is found as a substring."""

    id: int
    note: NoteInfo
    heading: str
    level: str
    archived: bool
    start: int
    text: str
    name_terms: str
    heading_terms: str
    body_terms: str
    by_word: list[float] = field(default_factory=list)
    score: float = 0.0
    exactness: int = 0  # how many of the query's identifiers and phrases it holds; as typed counts twice
    is_close: bool = False  # it holds enough of the query to be taken as an answer


class Ranker:
    def __init__(self, vocabulary: Vocabulary, query: Query, concepts: dict[str, Concept]) -> None:
        self._vocabulary, self._query = vocabulary, query
        self._concepts = distinct(concepts)
        self._rarities = [vocabulary.idf(concept.passages) for concept in self._concepts]
        unknown = sum(not concept.forms for concept in concepts.values())
        share = _CLOSE_FOR_WORDS if len(concepts) <= SHORT_QUERY else _CLOSE_FOR_QUESTIONS
        self._weights = [vocabulary.rarity(concept.passages) for concept in self._concepts]
        self._close_weight = share * (sum(self._weights) + unknown * vocabulary.rarity(0))
        self._forms = [
            [(f" {form} ", share) for form, share in concept.forms.items()] for concept in self._concepts
        ]
        numbers = {frozenset(concept.forms): number for number, concept in enumerate(self._concepts)}
        order = [numbers[frozenset(concepts[word].forms)] for word in query.words if concepts[word].forms]
        self._neighbours = list(dict.fromkeys(pair for pair in pairwise(order) if pair[0] != pair[1]))

    def best_per_note(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the best passage of each note, carrying the note's score."""
        by_note: dict[str, list[Candidate]] = {}
        for candidate in candidates:
            self._score(candidate)
            by_note.setdefault(candidate.note.path, []).append(candidate)
        best = [_best_passage(passages) for passages in by_note.values()]
        for hit, passages in zip(best, by_note.values(), strict=True):
            held = map(any, zip(*(passage.by_word for passage in passages), strict=True))
            hit.is_close |= sum(compress(self._weights, held)) > self._close_weight
        if len(self._concepts) > SHORT_QUERY and len(best) > 2 * _FEEDBACK_NOTES:
            self._add_feedback(best)
        return best

    def _score(self, candidate: Candidate) -> None:
        for forms, idf in zip(self._forms, self._rarities, strict=True):
            candidate.by_word.append(idf * self._presence(candidate, forms))
        candidate.score = sum(candidate.by_word)
        terms = f"{candidate.name_terms}|{candidate.heading_terms}|{candidate.body_terms}"
        run = 0
        for first, second in self._neighbours:
            nearness = 0.0
            if candidate.by_word[first] and candidate.by_word[second]:
                nearness = _nearness(terms, self._forms[first], self._forms[second])
                idf = min(self._rarities[first], self._rarities[second])
                candidate.score += _NEARNESS_WEIGHT * idf * _saturated(nearness)
            run = run + 1 if nearness else 0
            candidate.is_close |= run >= _CLOSE_RUN - 1
        phrases = self._query.quoted + self._query.identifiers
        for phrase, literal in zip(phrases, self._query.literals, strict=True):
            if f" {' '.join(phrase)} " in terms:
                note = candidate.note
                written = plain(
                    f"{note.path}\n{note.title}\n{candidate.heading}\n{logs.plain(candidate.text)}"
                )
                candidate.exactness += 1 + (plain(literal) in written)

    def _presence(self, candidate: Candidate, forms: list[tuple[str, float]]) -> float:
        length = 1 - LENGTH_EFFECT + LENGTH_EFFECT * len(candidate.body_terms) / self._vocabulary.mean_length
        count = best_share = 0.0
        for form, share in forms:
            found = (
                candidate.body_terms.count(form) / length
                + _HEADING_WEIGHT * (form in candidate.heading_terms)
                + _NAME_WEIGHT * (form in candidate.name_terms)
            )
            if found:
                count, best_share = count + share * found, max(best_share, share)
        return best_share * _saturated(count / best_share) if count else 0.0

    def _add_feedback(self, candidates: list[Candidate]) -> None:
        leaders = sorted(candidates, key=lambda candidate: -candidate.score)[:_FEEDBACK_NOTES]
        shares: dict[str, float] = {}
        for leader in leaders:
            terms = [
                term for term in (leader.name_terms + leader.body_terms).split() if term not in STOP_TERMS
            ]
            trust = (leader.score / leaders[0].score) ** 2 if leader.score else 0.0
            for term, count in Counter(terms).items():
                shares[term] = shares.get(term, 0.0) + trust * count / len(terms)
        frequent = sorted(shares, key=lambda term: -shares[term])[: 4 * _FEEDBACK_TERMS]
        rarities = {
            term: self._vocabulary.idf(count)
            for term, count in self._vocabulary.counts(frequent).items()
            if count > 1
        }
        chosen = sorted(rarities, key=lambda term: -shares[term] * rarities[term])[:_FEEDBACK_TERMS]
        total = sum(shares[term] for term in chosen)
        if not total:
            return
        scale = _FEEDBACK_WEIGHT / (1 - _FEEDBACK_WEIGHT) * len(self._concepts) / total
        for term in chosen:
            weight, forms = scale * shares[term] * rarities[term], [(f" {term} ", 1.0)]
            for candidate in candidates:
                candidate.score += weight * self._presence(candidate, forms)


def distinct(concepts: dict[str, Concept]) -> list[Concept]:
    """List the concepts that match something, two forms of one word counting once."""
    return list(
        {frozenset(concept.forms): concept for concept in concepts.values() if concept.forms}.values()
    )


def _best_passage(passages: list[Candidate]) -> Candidate:
    best = max(passages, key=lambda passage: (passage.exactness, passage.score))
    if len(passages) > 1:
        anywhere = map(max, zip(*(passage.by_word for passage in passages), strict=True))
        best.score += _OTHER_SECTIONS_WEIGHT * (sum(anywhere) - sum(best.by_word))
    return best


def _saturated(count: float) -> float:
    return count * (SATURATION + 1) / (count + SATURATION)


def _nearness(terms: str, first: list[tuple[str, float]], second: list[tuple[str, float]]) -> float:
    """One for each time the second word follows the first, and a half for each time it is close by."""
    others = [form for form, _ in second if form in terms]
    nearness = 0.0
    for form, _ in first:
        at = terms.find(form)
        while at >= 0:
            end = at + len(form) - 1
            around = terms[max(0, at - _NEAR_CHARACTERS) : end + _NEAR_CHARACTERS]
            for other in others:
                if other in around:
                    nearness += 1.0 if terms.startswith(other, end) else 0.5
            at = terms.find(form, end)
    return nearness
