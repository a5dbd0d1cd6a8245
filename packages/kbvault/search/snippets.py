"""The part of a passage that shows why it matched."""

import re
import unicodedata
from bisect import bisect
from collections.abc import Iterator
from math import fsum

from kbvault.index.words import WORD, term_of, words_of
from kbvault.text import logs

SNIPPET_CHARACTERS = 240
_LEAD_CHARACTERS = 50
_MAX_PLACES = 20  # of one word
_END_OF_SENTENCE = re.compile(r"[.!?\n](?:(?<=\n)| )")


def snippet(text: str, weights: dict[str, float]) -> str:
    """Cut out one line. It opens on the sentence that best matches, as what follows often answers."""
    text = unicodedata.normalize("NFC", logs.plain(text))
    lines = (line.strip() if _is_tidy(line) else " ".join(line.split()) for line in text.splitlines())
    lined = "\n".join(filter(None, lines))
    text = lined.replace("\n", " ")
    if len(text) <= SNIPPET_CHARACTERS:
        return text
    start = min(_best_start(lined, weights), len(text) - SNIPPET_CHARACTERS)
    end = start + SNIPPET_CHARACTERS
    if start:
        start = text.find(" ", start - 1, start + _LEAD_CHARACTERS // 2) + 1 or start
    if end < len(text):
        end = max(text.rfind(" ", end - _LEAD_CHARACTERS // 2, end + 1), 0) or end
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _is_tidy(line: str) -> bool:
    """Whether its only white space is single spaces."""
    return line.isprintable() and "  " not in line


def _best_start(text: str, weights: dict[str, float]) -> int:
    lower = text.lower()
    matches = sorted(_matches(lower, weights))
    if not matches:
        return 0
    places, terms = zip(*matches, strict=True)
    sentences = [0, *(end.end() for end in _END_OF_SENTENCE.finditer(lower)), len(lower)]

    def weight(number: int) -> float:
        """A term in the same sentence counts twice."""
        start = places[number]
        reach = bisect(places, start + SNIPPET_CHARACTERS - _LEAD_CHARACTERS - 1)
        full_stop = bisect(places, sentences[bisect(sentences, start)] - 1, hi=reach)
        return fsum(map(weights.__getitem__, [*set(terms[number:reach]), *set(terms[number:full_stop])]))

    first: int = places[max(range(len(places)), key=weight) if len(set(terms)) > 1 else 0]
    number = bisect(sentences, first)
    opening, end = sentences[number - 1 : number + 1]
    return opening if end - opening <= SNIPPET_CHARACTERS else max(opening, first - _LEAD_CHARACTERS)


def _matches(lower: str, weights: dict[str, float]) -> Iterator[tuple[int, str]]:
    """Yield the place and term of each wanted word.

    In plain ASCII a word starts much as its term does, which spares splitting the whole text.
    """
    if lower.isascii():
        openings = {term[: max(len(term) - 1, 2)] for term in weights}
    else:
        openings = {word for word in set(words_of(lower)) if term_of(word) in weights}
    for opening in openings:
        at, left = lower.find(opening), _MAX_PLACES
        while at >= 0 and left:
            before = WORD.match(lower, at - 1) if at else None
            word = WORD.match(lower, at) if before is None or before.end() == at else None
            if word and (term := term_of(word[0])) in weights:
                left -= 1
                yield at, term
            at = lower.find(opening, at + len(opening))
