"""The three ways in which text is compared."""

import re
import unicodedata
from functools import lru_cache

_LIGATURES = str.maketrans({"œ": "oe", "æ": "ae", "ø": "o", "ł": "l", "đ": "d", "’": "'"})
_ACCENTS = re.compile("[\u0300-\u036f\u00ad\ufe0f]")  # with the soft hyphen and the emoji selector
_WORDS = re.compile(r"[^\W_]+")
_LONGEST_LABEL = 1000


def name_key(name: str) -> str:
    """Fold a file name or a link: letter case and Unicode form go, and accents stay."""
    if name.isascii():
        return name.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", name).casefold())


def plain(text: str) -> str:
    """Fold a text for searching: case, accents and ligatures go."""
    if text.isascii():
        return text.lower()
    bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", bare).translate(_LIGATURES)


def label_key(label: str) -> str:
    """Fold a heading or a folder's name: emoji and punctuation go too. `🔴 État` is `etat`."""
    return _label_key(label[:_LONGEST_LABEL])


@lru_cache(maxsize=256)  # the names of properties and sections recur in every note
def _label_key(label: str) -> str:
    return " ".join(_WORDS.findall(plain(label)))
