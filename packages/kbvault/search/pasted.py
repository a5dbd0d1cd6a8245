"""Ranking for pasted text: a stack trace, a log or a whole report.

BM25 adds up every word of a query, so hundreds of frames drown the one line that matters. Here a passage is
scored by the cosine of two vectors of word counts. As in TF-IDF, a shared word counts by the square of its
IDF. The text's vector carries both factors, so the length of a passage's vector takes no look-up.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import chain
from typing import NamedTuple

from kbvault.index.words import STOP_TERMS, camel_parts, is_english, term_of, words_of
from kbvault.search.concepts import Concept, Vocabulary
from kbvault.search.query import Query, searched_words
from kbvault.search.ranking import Candidate

_NAME_WEIGHT = 3  # of a note's name, and of the text's title and main error
_LINE_WEIGHT = 0.5  # one line against the whole text
_LEADING_WORDS, _LEADING_ERROR_WORDS = 20, 15  # those that choose the shortlist
_CLOSE_COSINE = 0.12
_CLOSE_SHARE = 0.7  # of an error line's words, by IDF
_FEWEST_WORDS_OF_AN_ERROR = 3
# A version, an address or an advisory. It counts as a word of its own, since its parts are common.
_LONG_NUMBER = re.compile(r"[0-9](?<![0-9]{2})[0-9]*+(?:[.-][0-9]++){1,5}")
_MAX_LONG_NUMBERS = 10  # each takes a search of its own
_DIGITS = re.compile("[0-9]+")

Forms = frozenset[str]  # the terms that stand for one word


class _Vector(NamedTuple):
    weights: dict[Forms, float]
    length: float


class PastedText:
    def __init__(self, vocabulary: Vocabulary, query: Query) -> None:
        self._vocabulary = vocabulary
        body = "\n".join(_unrepeated(query.pasted.splitlines()))
        numbers = list(dict.fromkeys(_long_numbers(body)))[:_MAX_LONG_NUMBERS]
        wanted = {*query.words, *numbers}

        def weighed_words(text: str) -> list[str]:
            parts = (part for part in camel_parts(text) if term_of(part) not in STOP_TERMS)
            return [*filter(wanted.__contains__, searched_words(text) + _long_numbers(text)), *parts]

        errors = [
            [word for word in weighed_words(line) if not word[0].isdigit()] for line in query.error_lines
        ]
        headlines = weighed_words(query.title) + (errors[0] if errors else [])
        words = weighed_words(body) + headlines * (_NAME_WEIGHT - 1)
        with_french = not is_english(set(words_of(body)))
        self.concepts = vocabulary.plain_concepts(chain(words, *errors), with_french=with_french)
        self._whole = self._vector(words)
        self._errors = [self._vector(line) for line in errors]
        self._forms_of = {term: forms for forms in self._whole.weights for term in forms}
        self._phrases = [form for concept in self.concepts.values() for form in concept.forms if " " in form]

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
        best: dict[str, Candidate] = {}
        for candidate in candidates:
            note = self._passage_vector(candidate)
            whole = _cosine(self._whole, note)
            # The rest of a long log must not dilute an error that the note holds.
            held = [_LINE_WEIGHT * _cosine(line, note) for line in self._errors if _holds(note, line)]
            candidate.score, candidate.is_close = max([whole, *held]), whole >= _CLOSE_COSINE or bool(held)
            if candidate.score >= best.setdefault(candidate.note.path, candidate).score:
                best[candidate.note.path] = candidate
        return list(best.values())

    def _passage_vector(self, candidate: Candidate) -> _Vector:
        """Only the words that the text has too are listed. All count in the length."""
        terms = candidate.name_terms * _NAME_WEIGHT + candidate.heading_terms + candidate.body_terms
        counts = Counter(terms.split())
        for term in STOP_TERMS.intersection(counts):
            counts.pop(term)
        counts.update({phrase: count for phrase in self._phrases if (count := terms.count(f" {phrase} "))})
        held = filter(self._forms_of.__contains__, counts)
        shared = {self._forms_of[term]: _damped(counts[term]) for term in held}
        return _Vector(shared, math.hypot(*map(_damped, counts.values())))

    def _vector(self, words: Iterable[str]) -> _Vector:
        counts: Counter[Forms] = Counter()
        idf: dict[Forms, float] = {}
        for word, count in Counter(words).items():
            concept = self.concepts[word]
            forms = frozenset(concept.forms or [term_of(word)])
            counts[forms] += count
            idf[forms] = self._vocabulary.rarity(max(concept.passages, 1))
        weights = {forms: _damped(count) * idf[forms] ** 2 for forms, count in counts.items()}
        return _Vector(weights, math.hypot(*weights.values()))


def _unrepeated(lines: list[str]) -> Iterable[str]:
    """Keep the first of the lines that differ only by their numbers, as a log's do."""
    firsts: dict[str, str] = {}
    for line in lines:
        firsts.setdefault(_DIGITS.sub("", line), line)
    return firsts.values()


def _long_numbers(text: str) -> list[str]:
    return [" ".join(words_of(number)) for number in _LONG_NUMBER.findall(text)]


@cache
def _damped(count: int) -> float:
    return 1 + math.log(count)


def _cosine(text: _Vector, note: _Vector) -> float:
    product = sum(weight * text.weights.get(forms, 0) for forms, weight in note.weights.items())
    return product / (text.length * note.length or 1)


def _holds(note: _Vector, line: _Vector) -> bool:
    shared = [math.sqrt(weight) for forms, weight in line.weights.items() if forms in note.weights]
    enough = _CLOSE_SHARE * sum(map(math.sqrt, line.weights.values()))
    return len(shared) >= _FEWEST_WORDS_OF_AN_ERROR and sum(shared) >= enough
