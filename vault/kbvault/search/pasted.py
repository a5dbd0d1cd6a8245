"""Ranking for pasted text: a stack trace, a log or a whole report.

BM25 adds up every word of a query, so hundreds of frames drown the one line that matters. Here a note is
scored by the cosine of its TF-IDF vector with that of the whole text, of its title and of each error line.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from kbvault.index.words import STOP_TERMS, camel_parts, is_english, term_of, words_of
from kbvault.search.concepts import Concept, Vocabulary
from kbvault.search.query import Query, meaningful_words
from kbvault.search.ranking import Candidate

_NAME_WEIGHT = 3
_LINE_WEIGHT = 0.5  # one line against the whole text
_LEADING_WORDS, _LEADING_ERROR_WORDS = 30, 15  # those that choose the shortlist
_CLOSE_COSINE = 0.2
_CLOSE_SHARE = 0.7  # of an error line's words, by weight
_FEWEST_WORDS_OF_AN_ERROR = 3

Forms = frozenset[str]  # the terms that stand for one word


class _Vector(NamedTuple):
    weights: dict[Forms, float]
    length: float


class PastedText:
    def __init__(self, vocabulary: Vocabulary, query: Query) -> None:
        self._vocabulary = vocabulary
        wanted = {word for word in query.words if not word.isdigit()}

        def weighed_words(text: str) -> list[str]:
            parts = (part for part in camel_parts(text) if term_of(part) not in STOP_TERMS)
            return [*(word for word in meaningful_words(text) if word in wanted), *parts]

        # Lines of a log that differ only by their numbers count once.
        lines, errors = (
            dict.fromkeys(tuple(weighed_words(line)) for line in some)
            for some in (query.pasted.splitlines(), query.error_lines)
        )
        title = weighed_words(query.title)
        words = list(chain(*lines, title, *errors))
        with_french = not is_english(set(words_of(query.pasted)))
        self.concepts = vocabulary.plain_concepts(words, with_french=with_french)
        self._whole, self._title = self._vector(words), self._vector(title)
        self._errors = [self._vector(line) for line in errors]

    def leading(self) -> list[Concept]:
        """List the weightiest words that some note holds, of the whole text and of its error lines."""
        known = {frozenset(concept.forms): concept for concept in self.concepts.values() if concept.forms}
        in_errors = {forms: weight for line in self._errors for forms, weight in line.weights.items()}
        chosen: list[Forms] = []
        for weights, count in ((self._whole.weights, _LEADING_WORDS), (in_errors, _LEADING_ERROR_WORDS)):
            chosen += sorted(filter(known.__contains__, weights), key=weights.__getitem__)[-count:]
        return [known[forms] for forms in dict.fromkeys(chosen)]

    def best_per_note(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the best passage of each note, scored."""
        bags = [_terms(candidate) for candidate in candidates]
        passages = self._vocabulary.counts({term for bag in bags for term in bag})
        idf = {term: self._vocabulary.rarity(count) for term, count in passages.items()}
        forms_of = {term: forms for forms in self._whole.weights for term in forms}
        best: dict[str, Candidate] = {}
        for candidate, bag in zip(candidates, bags, strict=True):
            weights = {term: (1 + math.log(count)) * idf.get(term, 0) for term, count in bag.items()}
            shared = {forms_of[term]: weight for term, weight in weights.items() if term in forms_of}
            self._score(candidate, _Vector(shared, math.hypot(*weights.values())))
            if candidate.score >= best.setdefault(candidate.note.path, candidate).score:
                best[candidate.note.path] = candidate
        return list(best.values())

    def _score(self, candidate: Candidate, note: _Vector) -> None:
        whole = _cosine(self._whole, note)
        held = [line for line in self._errors if _holds(note, line)]
        # The rest of a long log must not dilute an error that the note holds.
        by_error = max((_cosine(line, note) for line in held), default=0)
        by_headline = _cosine(self._title, note) if self._title.weights else by_error
        candidate.score = max(whole, _LINE_WEIGHT * by_error) + _LINE_WEIGHT * by_headline
        candidate.is_close = whole >= _CLOSE_COSINE or bool(held)

    def _vector(self, words: Iterable[str]) -> _Vector:
        counts: Counter[Forms] = Counter()
        idf: dict[Forms, float] = {}
        for word, count in Counter(words).items():
            concept = self.concepts[word]
            forms = frozenset(concept.forms or [term_of(word)])
            counts[forms] += count
            idf[forms] = self._vocabulary.rarity(max(concept.passages, 1))
        weights = {forms: (1 + math.log(count)) * idf[forms] for forms, count in counts.items()}
        return _Vector(weights, math.hypot(*weights.values()))


def _terms(candidate: Candidate) -> Counter[str]:
    terms = (candidate.name_terms * _NAME_WEIGHT + candidate.heading_terms + candidate.body_terms).split()
    return Counter(term for term in terms if term not in STOP_TERMS and not term.isdigit())


def _cosine(text: _Vector, note: _Vector) -> float:
    product = sum(weight * text.weights.get(forms, 0) for forms, weight in note.weights.items())
    return product / (text.length * note.length or 1)


def _holds(note: _Vector, line: _Vector) -> bool:
    shared = [weight for forms, weight in line.weights.items() if forms in note.weights]
    return len(shared) >= _FEWEST_WORDS_OF_AN_ERROR and sum(shared) >= _CLOSE_SHARE * sum(
        line.weights.values()
    )
