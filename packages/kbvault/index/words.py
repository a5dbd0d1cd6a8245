"""From text to the terms that are indexed.

A term is a word's English stem, accents aside, whatever its language, so that a word always gives the
same term. French forms are brought together at search time, through the families recorded here.
"""

import re
import string
import threading
import unicodedata

import Stemmer

from kbvault.text.normalize import plain

MAX_WORD_CHARACTERS = 80
_CACHED_WORDS, _LONGEST_CACHED = 50_000, 20
_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0002fa1f\u0e01-\u0e4e"
_MARKS = "\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
WORD = re.compile(rf"[{_CJK}]|(?>(?:[^\W_{_CJK}]++|[{_MARKS}])+)")
_SPACED = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))  # quicker than a pattern
_SIGNS = re.compile(r"(?<![\w#+])([^\W\d_]+\+\+|[a-z]#)(?![^\W\d]|[+#])")  # c++, c#
_CASES = bytes.maketrans(string.ascii_letters.encode(), b"a" * 26 + b"A" * 26)
_CAMEL_CASE = re.compile(r"\b[A-Za-z0-9_]*?(?:[a-z][A-Z]|[A-Z][A-Z][a-z][a-z])[A-Za-z0-9_]*+", re.ASCII)
_CAMEL_PART = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_IS_CJK = re.compile(f"[{_CJK}]")
_NOT_IN_TERMS = re.compile(r"[\s\x00-/:-`{-\x7f§¶]")

ENGLISH_STOP_WORDS = frozenset(
    """a about after all also am an and any anyone are as at be because been before being between both but by
    can could d did do does doing done during each for from had has have having he her here his how i if in
    into is it its ll m may me might more most much must my of on or other our re s shall she should so
    some such t than that the their them then there these they this those through to too under up us ve very
    was we were what when where whether which while who whom whose why will with would you your""".split()  # noqa: SIM905
)
FRENCH_STOP_WORDS = frozenset(
    """a au aux avec avoir avons c ce cela ces cet cette comme comment d dans de des dois doit donc dont du
    elle elles en est et etait etre faire fait faut il ils j je l la le les leur leurs lors lui m ma mais me
    mes mon n ne nos notre nous on ont ou par pas peut pour pourquoi qu quand que quel quelle quelles quels
    qui quoi s sa se ses si son sont sur t tu un une vos votre vous y""".split()  # noqa: SIM905
)

# A stemmer keeps state between calls.
_stemming = threading.Lock()
_english, _french = Stemmer.Stemmer("english", 0), Stemmer.Stemmer("french", 0)


class _Terms(dict[str, str]):
    def __missing__(self, word: str) -> str:
        if word[-1:].isdigit() and word.isascii() and len(word) <= MAX_WORD_CHARACTERS:
            return bare(word) or "0"  # it has no ending to lose, and there may be very many such
        if len(self) > _CACHED_WORDS:
            self.clear()
        with _stemming:
            term: str = _english.stemWord(bare(word))
        if len(word) <= _LONGEST_CACHED:
            self[word] = term or "0"
        return term or "0"


term_of = _Terms().__getitem__


def bare(word: str) -> str:
    if word.isascii() and word.isalnum():
        return word[:MAX_WORD_CHARACTERS].lower()
    return _NOT_IN_TERMS.sub("", plain(word[:MAX_WORD_CHARACTERS]))


def words_of(text: str) -> list[str]:
    """Split a text into lower-case words. Scripts written without spaces give one word for each character."""
    is_ascii = text.isascii()
    lower = (text if is_ascii else unicodedata.normalize("NFC", text)).lower()
    if "++" in lower or "c#" in lower or "f#" in lower:
        lower = _SIGNS.sub(lambda name: name[0].replace("+", "plus").replace("#", "sharp"), lower)
    return lower.encode().translate(_SPACED).decode().split() if is_ascii else WORD.findall(lower)


def camel_parts(text: str) -> list[str]:
    """List the words inside a text's CamelCase names: `queue` and `pool` for `QueuePool`."""
    cases = text.encode(errors="replace").translate(_CASES)
    if b"aA" not in cases and b"AAaa" not in cases:
        return []
    names = (name for name in _CAMEL_CASE.findall(text) if len(name) <= MAX_WORD_CHARACTERS)
    return " ".join(_CAMEL_PART.findall(" ".join(names))).lower().split()


def terms_of(text: str) -> list[str]:
    return list(map(term_of, words_of(text)))


def is_cjk(word: str) -> bool:
    return _IS_CJK.match(word) is not None


def family_of(word: str) -> str:
    """Return what the French forms of a word share: `déployer` and `déploiement` give `deploi`."""
    with _stemming:
        return bare(_french.stemWord(word[:MAX_WORD_CHARACTERS]))


def is_english(words: set[str]) -> bool:
    """Check whether a text is English. One too short to tell is not, so that it is found as French too."""
    english, french = len(words & ENGLISH_STOP_WORDS), len(words & FRENCH_STOP_WORDS)
    return english > 2 * french


STOP_TERMS = frozenset(map(term_of, ENGLISH_STOP_WORDS | FRENCH_STOP_WORDS))
