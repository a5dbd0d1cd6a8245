"""A query as typed, taken apart. Nothing in it is ever syntax for the index."""

import re
from itertools import groupby, pairwise
from typing import NamedTuple

from kbvault.index.words import ENGLISH_STOP_WORDS, FRENCH_STOP_WORDS, bare, is_cjk, terms_of, words_of

MAX_QUERY_CHARACTERS = 2000
MAX_WORDS = 40
_QUOTED = re.compile(r'"([^"]*)"|“([^“”]*)”|«([^«»]*)»')
_CAPITALS = re.compile(r"\b[A-Z]{2,}\b")
_IDENTIFIER = re.compile(r"[^\W_]++(?>(?:[_./:@=-]++[^\W_]++)+)")
_PLAIN_COMPOUND = re.compile(r"[^\W\d_]+(?:[-/][^\W\d_]+)+")

Phrase = tuple[str, ...]  # of terms


class Query(NamedTuple):
    words: list[str]  # those that carry meaning, in order; a pair of CJK characters is one, with a space
    quoted: list[Phrase]  # each must be in a hit
    identifiers: list[Phrase]  # a hit with one comes first
    literals: list[str]  # the same two, as typed
    prefixes: frozenset[str]  # words typed with a star


def parse_query(text: str) -> Query:
    text = text[:MAX_QUERY_CHARACTERS]
    quoted = [found[found.lastindex or 0].strip() for found in _QUOTED.finditer(text)]
    quoted = [phrase for phrase in quoted if words_of(phrase)][:MAX_WORDS]
    identifiers = [found for found in _IDENTIFIER.findall(text) if _is_identifier(found, text)][:MAX_WORDS]
    starred = (words_of(part)[-1:] for part in text.split("*")[:-1] if part[-1:].isalnum())
    return Query(
        _meaningful(_pair_cjk(words_of(text)), text)[:MAX_WORDS],
        [tuple(terms_of(phrase)) for phrase in quoted],
        [tuple(terms_of(identifier)) for identifier in identifiers],
        quoted + identifiers,
        frozenset(word for words in starred for word in words),
    )


def _is_identifier(compound: str, query: str) -> bool:
    """`ERR_JWT`, `10.0.0.1` and `a/b.md` are. `real-time` is only when it is the whole query."""
    if max(map(len, words_of(compound)), default=0) < 2 and not any(map(str.isdigit, compound)):
        return False  # i.e.
    return not _PLAIN_COMPOUND.fullmatch(compound) or compound == query.strip()


def _pair_cjk(words: list[str]) -> list[str]:
    paired: list[str] = []
    for cjk, group in groupby(words, is_cjk):
        run = list(group)
        paired += map(" ".join, pairwise(run)) if cjk and len(run) > 1 else run
    return paired


def _meaningful(words: list[str], text: str) -> list[str]:
    """Only the stop words of the query's own language go: `son` and `as` mean something in the other."""
    present = set(map(bare, words))
    english, french = len(present & ENGLISH_STOP_WORDS), len(present & FRENCH_STOP_WORDS)
    stop_words = FRENCH_STOP_WORDS if french > english else ENGLISH_STOP_WORDS
    if french == english:
        stop_words |= FRENCH_STOP_WORDS
    acronyms = set() if text.isupper() else {word.lower() for word in _CAPITALS.findall(text)} - {"and", "or"}
    return [word for word in words if bare(word) not in stop_words or word in acronyms] or words
