"""The part of a passage that shows why it matched."""

import unicodedata

from kbvault.index.words import WORD, term_of, words_of

SNIPPET_CHARACTERS = 240
_LEAD_CHARACTERS = 50
_MAX_MATCHES = 40


def snippet(text: str, weights: dict[str, float]) -> str:
    """Cut out one line, around the place where most of the terms stand together."""
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if len(text) <= SNIPPET_CHARACTERS:
        return text
    start = max(0, min(_best_start(text, weights) - _LEAD_CHARACTERS, len(text) - SNIPPET_CHARACTERS))
    end = start + SNIPPET_CHARACTERS
    if start:
        start = text.find(" ", start - 1, start + _LEAD_CHARACTERS // 2) + 1 or start
    if end < len(text):
        end = max(text.rfind(" ", end - _LEAD_CHARACTERS // 2, end + 1), 0) or end
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _best_start(text: str, weights: dict[str, float]) -> int:
    lower = text.lower()
    matches: list[tuple[int, str]] = []
    for word in _likely_words(lower, weights):
        if (term := term_of(word)) in weights:
            matches += ((at, term) for at in _places(lower, word))
    matches.sort()
    if len({term for _, term in matches}) == 1:
        return matches[0][0]
    best, best_weight = 0, 0.0
    for number, (start, _) in enumerate(matches[:_MAX_MATCHES]):
        reach = start + SNIPPET_CHARACTERS - _LEAD_CHARACTERS
        weight = sum(weights[term] for term in {term for at, term in matches[number:] if at < reach})
        if weight > best_weight:
            best, best_weight = start, weight
    return best


def _likely_words(lower: str, weights: dict[str, float]) -> set[str]:
    """In plain ASCII a word starts much as its term does, which spares splitting the whole text."""
    if not lower.isascii():
        return set(words_of(lower))
    starts = (at for term in weights for at in _places(lower, term[: max(len(term) - 1, 2)]))
    return {word[0] for at in starts if (word := WORD.match(lower, at))}


def _places(text: str, word: str) -> list[int]:
    places: list[int] = []
    at = text.find(word)
    while at >= 0 and len(places) < _MAX_MATCHES // 2:
        before = WORD.match(text, at - 1) if at else None
        if before is None or before.end() == at:
            places.append(at)
        at = text.find(word, at + len(word))
    return places
