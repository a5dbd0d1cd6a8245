"""The names of sync's conflict copies, which lie beside their notes."""

import re
import time
from collections.abc import Callable, Iterable

_ENDING = re.compile(r" \(conflict \d{4}-\d\d-\d\d [0-9a-f]{6}\)\.md\Z")


def conflict_path(path: str, blob: str) -> str:
    return f"{_stem(path)} (conflict {time.strftime('%Y-%m-%d')} {blob[:6]}).md"


def originals_of(path: str, notes: Callable[[], Iterable[str]]) -> list[str]:
    """List the notes of which this path names a conflict copy. Long names that begin alike give several."""
    ending = _ENDING.search(path)
    return [note for note in notes() if _stem(note) == path[: ending.start()]] if ending else []


def _stem(path: str) -> str:
    folder, slash, name = path.rpartition("/")
    return folder + slash + name[:-3].encode()[:200].decode(errors="ignore")
