"""Making text from other machines safe to show, and suggesting the name that was meant."""

import difflib
from collections.abc import Iterable


def printable(text: str, limit: int = 600) -> str:
    """Return the end of `text` on one line, with nothing that a terminal would act on."""
    line = " ".join("".join(char if char.isprintable() else " " for char in text[-4 * limit :]).split())
    return line if len(line) <= limit else "…" + line[-limit:]


def suggest(name: str, known: Iterable[str]) -> str:
    """Write a sentence that offers the nearest of the known names, or lists them."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Known: {', '.join(names[:20])}." if names else "There is none yet."
