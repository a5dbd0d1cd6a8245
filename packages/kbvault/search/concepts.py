"""What each word of a query may match: its other forms, its completions, or its likely spelling."""

import json
import math
from collections.abc import Iterable
from string import ascii_lowercase
from typing import NamedTuple

from kbvault.index.database import Database
from kbvault.index.words import bare, family_of, is_cjk, term_of
from kbvault.search.dictionary import is_real_word
from kbvault.search.query import Query

SHORT_QUERY = 3  # words; in a longer one, completions would only add noise
_FAMILY_WEIGHT = 0.9
_PREFIX_WEIGHT = 0.7  # for a completion of what is no word by itself
_COMPLETION_WEIGHT = 0.3
_MAX_FORMS = 16
_MAX_COMPLETIONS = 4
_MAX_WORDS_COMPARED = 2000
_MIN_PREFIX, _MIN_TYPO, _MIN_TWO_TYPOS, _MAX_TYPO = 3, 4, 7, 30
_MAX_CORRECTIONS = 5
_SMALLEST_SAMPLE = 30  # passages


class Concept(NamedTuple):
    word: str
    forms: dict[str, float]  # each term that stands for it, and for how much
    passages: int  # about how many hold one
    read_as: str = ""  # the word that a typo was taken for


class Vocabulary:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.passages: int = database.state("passages") or 0
        self.mean_length: float = (database.state("characters") or 0) / max(self.passages, 1) or 1.0

    def idf(self, passages: int) -> float:
        passages = min(passages, self.passages)
        return math.log(1 + (self.passages - passages + 0.5) / (passages + 0.5))

    def rarity(self, passages: int) -> float:
        """Return the IDF by which closeness is judged. A few notes cannot tell that a word is common."""
        total = max(self.passages, _SMALLEST_SAMPLE)
        return math.log((total + 1) / (min(passages, total) + 0.5))

    def counts(self, terms: Iterable[str]) -> dict[str, int]:
        sql = "SELECT term, passages FROM json_each(?) CROSS JOIN terms ON term = value"
        return dict(self._database.rows(sql, (json.dumps(list(terms)),)))

    def concepts(self, query: Query) -> dict[str, Concept]:
        """Return the concept of each word. A word that matches nothing has no forms."""
        concepts: dict[str, Concept] = {}
        corrections = 0
        for word in dict.fromkeys(query.words):
            concept = self._phrase(word) if is_cjk(word) else self._concept(word, query)
            if not concept.forms and corrections < _MAX_CORRECTIONS:
                corrections += 1
                if (meant := self._likely_spelling(bare(word))) and not is_real_word(bare(word)):
                    concept = self._concept(meant, query)._replace(word=word, read_as=meant)
            concepts[word] = concept
        return concepts

    def plain_concepts(self, words: Iterable[str], *, with_french: bool) -> dict[str, Concept]:
        """Return the concept of each word of a pasted text, which has no typos and no half-typed words."""
        terms = {word: term_of(word) for word in dict.fromkeys(words)}
        counts = self.counts(set(terms.values()))
        concepts = {}
        for word, term in terms.items():
            if is_cjk(word) or " " in word:
                concepts[word] = self._phrase(word)
            elif with_french and word.isalpha():
                concepts[word] = self._family(word)
            else:
                concepts[word] = Concept(word, {term: 1.0} if term in counts else {}, counts.get(term, 0))
        return concepts

    def _phrase(self, word: str) -> Concept:
        """For terms in a row, whose count only the full-text index knows."""
        form = " ".join(map(term_of, word.split()))
        count = self._database.value(
            "SELECT count(*) FROM (SELECT 1 FROM fulltext WHERE fulltext MATCH ? LIMIT 5000)", (f'"{form}"',)
        )
        return Concept(word, {form: 1.0} if count else {}, count)

    def _family(self, word: str) -> Concept:
        term = term_of(word)
        relatives = self._database.rows(
            "SELECT DISTINCT term, passages FROM families CROSS JOIN terms USING (term) "
            "WHERE family IN (SELECT ? UNION SELECT family FROM families WHERE term = ?) "
            "ORDER BY 2 DESC LIMIT ?",
            (family_of(word), term, _MAX_FORMS),
        )
        counts = dict(relatives) | self.counts([term])
        forms = {form: 1.0 if form == term else _FAMILY_WEIGHT for form in counts}
        return Concept(word, forms, sum(counts.values()))

    def _concept(self, word: str, query: Query) -> Concept:
        _, forms, passages, _ = self._family(word)
        is_wanted = word in query.prefixes or (not forms and len(word) >= _MIN_PREFIX)
        if is_wanted or (len(query.words) <= SHORT_QUERY and len(word) > _MIN_PREFIX and word.isalpha()):
            for form, count in self._completions(bare(word), _MAX_FORMS if is_wanted else _MAX_COMPLETIONS):
                if form not in forms:
                    forms[form] = _PREFIX_WEIGHT if is_wanted else _COMPLETION_WEIGHT
                    passages += count if is_wanted else math.ceil(count * _COMPLETION_WEIGHT)
        return Concept(word, forms, passages)

    def _completions(self, prefix: str, limit: int) -> list[tuple[str, int]]:
        """Terms are looked at too, since `words` leaves out some of a note that has very many."""
        return self._database.rows(
            "SELECT term, passages FROM terms WHERE term IN "
            "(SELECT term FROM words WHERE word >= ?1 AND word < ?1 || char(1114111) LIMIT ?2) OR term IN "
            "(SELECT term FROM terms WHERE term >= ?1 AND term < ?1 || char(1114111) LIMIT ?2) "
            "ORDER BY 2 DESC LIMIT ?3",
            (prefix, _MAX_WORDS_COMPARED, limit),
        )

    def _likely_spelling(self, word: str) -> str | None:
        if not (_MIN_TYPO <= len(word) <= _MAX_TYPO and word.isalpha()):
            return None
        one_slip: str | None = self._database.value(
            "SELECT word FROM json_each(?) CROSS JOIN words ON word = value CROSS JOIN terms USING (term) "
            "ORDER BY passages DESC, word LIMIT 1",
            (json.dumps(_one_slip_away(word)),),
        )
        if one_slip or len(word) < _MIN_TWO_TYPOS:
            return one_slip
        from difflib import get_close_matches

        alike = self._database.rows(
            "SELECT word FROM words CROSS JOIN terms USING (term) "
            "WHERE word >= ?1 AND word < ?1 || char(1114111) "
            "AND abs(length(word) - ?2) <= 2 LIMIT ?3",
            (word[:2], len(word), _MAX_WORDS_COMPARED),
        )
        return next(iter(get_close_matches(word, [row[0] for row in alike], 1, 0.8)), None)


def _one_slip_away(word: str) -> list[str]:
    """A letter dropped, swapped with the next, replaced or added."""
    near = []
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        near += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        near += [head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])]
    return near
