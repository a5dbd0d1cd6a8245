"""The notes that Obsidian's canvases and bases refer to. These files are read, and never rewritten."""

import json
import re
from typing import NamedTuple

from kbvault.markdown.note import all_links

SUFFIXES = (".canvas", ".base")
# In YAML, a formula's own quotes may be escaped or doubled.
_IN_FORMULA = re.compile(
    r"""(?:\b(?:link|hasLink|file)\(|\bfile\.(?:name|basename|path)\s*+[=!]=)\s*+(\\?"|''?)(.{1,1024}?)\1"""
    r"|\[\[([^\[\]\n]++)\]\]"
)


class References(NamedTuple):
    paths: list[str]  # from the top of the vault
    targets: list[str]  # looked up as a link's are


def references_in(path: str, text: str) -> References:
    """Find what a canvas or a base refers to. Raises `ValueError` for a canvas that is not JSON."""
    if path.lower().endswith(".base"):
        written = (found[2] or found[3] for found in _IN_FORMULA.finditer(text))
        return References([], [re.split(r"[#|]", target.strip("[]"))[0].strip() for target in written])
    references = References([], [])

    def take(node: dict[str, object]) -> None:
        if isinstance(file := node.get("file"), str):
            references.paths.append(file)
        if isinstance(card := node.get("text"), str):
            references.targets.extend(link.target for link in all_links(card))

    json.loads(text.strip() or "{}", object_hook=take)
    return references
