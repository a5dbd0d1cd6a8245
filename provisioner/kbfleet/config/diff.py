"""An edit of the fleet file, as it may be shown: with no key or password in it."""

import difflib
import re
from collections.abc import Iterator

from kbfleet.config.document import FleetDocument
from kbfleet.config.literal_keys import find_keys, is_named_like_a_secret, keys_in
from kbvault.text.yaml.tree import YamlList, YamlMapping, YamlNode, YamlScalar

_STAND_IN = re.compile(r"\0\d+\0")


def shown_edit(before: str, after: str, file: str) -> list[str]:
    """Return the lines of a unified diff, with no context."""
    if before == after:
        return []
    numbers: dict[str, int] = {}  # of each secret, so that a line that gets another one still differs
    old, new = (_with_stand_ins(text, numbers).splitlines() for text in (before, after))
    return [
        _STAND_IN.sub("[hidden]", line)
        for line in difflib.unified_diff(old, new, file, file, n=0, lineterm="")
    ]


def _with_stand_ins(text: str, numbers: dict[str, int]) -> str:
    def stand_in(secret: str) -> str:
        return f"\0{numbers.setdefault(secret, len(numbers))}\0"

    document = FleetDocument(text)
    keys = {key for _, key in find_keys(document, text)}
    spans = {(node.start, node.end) for node in _secret_values(document.root, "")}
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + stand_in(text[start:end]) + "\n" * text.count("\n", start, end) + text[end:]
    for key in sorted(keys, key=len, reverse=True):
        text = text.replace(key, stand_in(key))
    return text


def _secret_values(node: YamlNode, name: str) -> Iterator[YamlScalar]:
    """Yield the keys, and also the passwords that are too plain to stop an apply."""
    if node.is_alias:
        return
    if isinstance(node, YamlMapping):
        for entry in node.entries:
            yield from _secret_values(entry.value, entry.key.text)
    elif isinstance(node, YamlList):
        for item in node.items:
            yield from _secret_values(item, name)
    elif isinstance(node, YamlScalar) and not node.is_null:
        is_template = node.text.startswith("{{") and node.text.endswith("}}")
        if keys_in(name, node.text) or (is_named_like_a_secret(name) and not is_template):
            yield node
