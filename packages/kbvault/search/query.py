"""A query as typed, taken apart. Nothing in it is ever syntax for the index."""

import re
from itertools import groupby, pairwise
from typing import NamedTuple

from kbvault.index.words import ENGLISH_STOP_WORDS, FRENCH_STOP_WORDS, bare, is_cjk, terms_of, words_of
from kbvault.text import logs
from kbvault.text.error_lines import both_ends, signatures_of

MAX_QUERY_CHARACTERS = 20_000
MAX_WORDS = 40  # a longer text is searched as a pasted one
_FEW_TOKENS, _MOST_TYPED_TOKENS = 4, 8  # outside quotes
_QUOTE_IN_CODE = re.compile(r'[\[{(=:]"')
# Times, Python's opening line, request ids, addresses in memory and line numbers say nothing of an error.
_NOISE = re.compile(
    r"""\b(?:\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d)?|\d\d?:\d\d(?=:\d\d))
        (?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?
    |Traceback\ \(most\ recent\ call\ last\):
    |\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]{9,}\b|\b(?=[a-f]*\d)[0-9a-f]{10,}\b
    |(?:\b|_)(?:req(?:uest)?|trace|span|correlation|session)[-_]?id["']?\s?[:=]\s?["']?[\w-]+
    |\b(?:line|ligne|pid)[ :=]+\d+|(?<=[a-z]):\d+(?::\d+)?(?=[):\s]|$)""",
    re.IGNORECASE | re.VERBOSE,
)
# A frame of a stack trace, or a routine line of a log.
_NO_TITLE = re.compile(r"""\s*(?:at [\w$.<]|File ["']|#\d|from \S+:|\.\.\. \d|\W?(?:INFO|DEBUG|TRACE)\b)""")
_QUOTED = re.compile(r'"([^"]*)"|“([^“”]*)”|«([^«»]*)»')
_CAPITALS = re.compile(r"\b[A-Z]{2,}\b")
_IDENTIFIER = re.compile(r"[^\W_]++(?>(?:[_./:@=-]++[^\W_]++)+)")
_PLAIN_COMPOUND = re.compile(r"[^\W\d_]+(?:[-/][^\W\d_]+)+")

Phrase = tuple[str, ...]  # of terms


class Query(NamedTuple):
    text: str  # less colour codes and log prefixes
    words: list[str]  # those that carry meaning, in order; a pair of CJK characters is one, with a space
    quoted: list[Phrase]  # each must be in a hit
    identifiers: list[Phrase]  # a hit with one comes first
    literals: list[str]  # the same two, as typed
    prefixes: frozenset[str]  # words typed with a star
    pasted: str = ""  # the text less its noise, if it is a stack trace, a log or a report
    title: str = ""  # its first line, unless that is a line of a log
    error_lines: tuple[str, ...] = ()


def plain_query(text: str) -> str:
    """Remove colour codes and log prefixes, unless they are all there is, as in a search for a time."""
    return logs.plain(text).strip() or text


def parse_query(text: str) -> Query:
    text = both_ends(plain_query(text), MAX_QUERY_CHARACTERS).strip()
    is_long = "\n" in text or len(words_of(text)) > MAX_WORDS
    if is_long or _is_pasted_line(text):
        first_line, quiet = text.partition("\n")[0], _NOISE.sub(" ", text)
        evidence = Query(text, meaningful_words(quiet), [], [], [], frozenset())
        if not is_long:
            return evidence
        title = "" if _NOISE.search(first_line) or _NO_TITLE.match(first_line) else first_line
        errors = tuple(_NOISE.sub(" ", error.line) for error in signatures_of(text))
        return evidence._replace(pasted=quiet, title=title, error_lines=errors)
    quoted = [found[found.lastindex or 0].strip() for found in _QUOTED.finditer(text)]
    quoted = [phrase for phrase in quoted if words_of(phrase)][:MAX_WORDS]
    identifiers = _identifiers(text)
    starred = (words_of(part)[-1:] for part in text.split("*")[:-1] if part[-1:].isalnum())
    return Query(
        text,
        meaningful_words(text),
        [tuple(terms_of(phrase)) for phrase in quoted],
        [tuple(terms_of(identifier)) for identifier in identifiers],
        quoted + identifiers,
        frozenset(word for words in starred for word in words),
    )


def _is_pasted_line(text: str) -> bool:
    """Whether one line looks like code or a log, in which quotes and identifiers are only evidence."""
    unquoted = _QUOTED.sub("", text)
    if _QUOTE_IN_CODE.search(text) or (_NOISE.search(unquoted) and len(unquoted.split()) > _FEW_TOKENS):
        return True
    return len(unquoted.split()) > _MOST_TYPED_TOKENS and (unquoted != text or len(_identifiers(text)) > 1)


def _identifiers(text: str) -> list[str]:
    return [found for found in _IDENTIFIER.findall(text) if _is_identifier(found, text)]


def _is_identifier(compound: str, query: str) -> bool:
    """`ERR_JWT`, `10.0.0.1` and `a/b.md` are. `real-time` is only when it is the whole query."""
    if max(map(len, words_of(compound)), default=0) < 2 and not any(map(str.isdigit, compound)):
        return False  # i.e.
    return not _PLAIN_COMPOUND.fullmatch(compound) or compound == query.strip()


def searched_words(text: str) -> list[str]:
    """List a text's words, with CJK characters in pairs."""
    if text.isascii():
        return words_of(text)
    paired: list[str] = []
    for cjk, group in groupby(words_of(text), is_cjk):
        run = list(group)
        paired += map(" ".join, pairwise(run)) if cjk and len(run) > 1 else run
    return paired


def meaningful_words(text: str) -> list[str]:
    """List a text's words, less the stop words of its own language: `son` means something in English."""
    words = searched_words(text)
    bared = {word: bare(word) for word in set(words)}
    present = set(bared.values())
    english, french = len(present & ENGLISH_STOP_WORDS), len(present & FRENCH_STOP_WORDS)
    stop_words = FRENCH_STOP_WORDS if french > english else ENGLISH_STOP_WORDS
    if french == english:
        stop_words |= FRENCH_STOP_WORDS
    acronyms = set() if text.isupper() else {word.lower() for word in _CAPITALS.findall(text)} - {"and", "or"}
    return [word for word in words if bared[word] not in stop_words or word in acronyms] or words
