"""Real English and French words, which are never taken for typos."""

import functools
import gzip
import pkgutil
import re

_ACCENTED = {"a": "àâ", "c": "ç", "e": "éèêë", "i": "îï", "o": "ô", "u": "ùûü"}


@functools.lru_cache(maxsize=1024)
def is_real_word(word: str) -> bool:
    """Check a lower-case word with no accents."""
    letters = (f"(?:{'|'.join([re.escape(letter), *_ACCENTED.get(letter, '')])})" for letter in word)
    entry = re.compile(f'"{"".join(letters)}"'.encode())
    # pyspellchecker's own loader would keep its lists in memory for good. They are seldom needed.
    files = (pkgutil.get_data("spellchecker", f"resources/{language}.json.gz") for language in ("en", "fr"))
    return any(entry.search(gzip.decompress(file or b"")) for file in files)
