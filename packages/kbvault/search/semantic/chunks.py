"""The texts that are embedded. A model reads little at once, so a long passage is cut in pieces."""

import hashlib

_CHARACTERS_PER_TOKEN = 4
_MAX_LABEL_CHARACTERS = 200


def chunks_of(title: str, heading: str, text: str, tokens: int) -> list[str]:
    """Cut a passage into chunks that each start with where it stands. An append changes only the last."""
    label = (title if heading in ("", title) else f"{title}: {heading}")[:_MAX_LABEL_CHARACTERS]
    rest, size = " ".join(text.split()), tokens * _CHARACTERS_PER_TOKEN
    parts = []
    while len(rest) > size * 3 // 2:
        end = rest.rfind(". ", size * 2 // 3, size) + 1 or rest.rfind(" ", size // 2, size) + 1 or size
        parts.append(rest[:end].rstrip())
        rest = rest[end:].lstrip()
    return [f"{label}\n{part}" for part in (*parts, rest)]


def key_of(chunk: str) -> int:
    digest = hashlib.sha256(chunk.encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "big", signed=True)
