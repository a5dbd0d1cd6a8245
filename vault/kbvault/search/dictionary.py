"""Real English and French words, which are never taken for typos."""

import functools
import gzip
import pkgutil

from kbvault.text.normalize import plain


def is_real_word(word: str) -> bool:
    """Check a lower-case word with no accents."""
    return f'"{word}"'.encode() in _word_lists()


@functools.cache
def _word_lists() -> bytes:
    # pyspellchecker's own loader would keep them as dictionaries, at ten times the memory.
    files = (pkgutil.get_data("spellchecker", f"resources/{language}.json.gz") for language in ("en", "fr"))
    return b"".join(plain(gzip.decompress(file or b"").decode()).encode() for file in files)
