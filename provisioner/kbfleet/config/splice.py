"""Setting and removing one value in YAML text, by changing only the characters that spell it."""

import re
from typing import Any

from kbfleet.config.document import as_mapping
from kbfleet.config.emit import block, inline
from kbfleet.config.tree import YamlMapping, YamlNode, YamlPair, YamlScalar

_COMMA_AHEAD = re.compile(r"(?>(?:\s|#.*)*)(, ?)")
_STEP = re.compile(r"^[\w-]+:[ \t]*(?:#.*)?\n(?>(?:[ \t]*(?:#.*)?\n)*)([ \t]+)", re.MULTILINE)


def written_entries(root: YamlNode, keys: tuple[str, ...]) -> list[tuple[YamlMapping, YamlPair]]:
    """List the entries on the way to `keys`, as far as they are written out.

    Not behind an alias or a merge.
    """
    found = []
    node = root
    for depth, key in enumerate(keys):
        table = as_mapping(node, keys[:depth])
        entry = next((entry for entry in table.entries if entry.key.text == key), None) if table else None
        if table is None or entry is None or node.is_alias:
            break
        found.append((table, entry))
        node = entry.value
    return found


def replace_value(text: str, table: YamlMapping, entry: YamlPair, value: Any) -> str:
    old = entry.value
    if table.flow or not (isinstance(value, dict) and value):
        remarks = _remarks(text, entry)
        on_key_line = "\n" not in text[entry.key.end : old.start] and not remarks
        if old.start < old.end and (table.flow or on_key_line):
            return text[: old.start] + inline(value) + text[old.end :]
        return text[: entry.key.end] + f": {inline(value)}{remarks}" + text[old.end :]
    step, end = _step(text), _line_end(text, old.end)
    lines = block(value, _indent(text, entry.key.start) + step, step)
    return text[: entry.key.end] + ":" + _remarks(text, entry) + text[old.end : end] + lines + text[end:]


def add_entry(text: str, table: YamlMapping, key: str, value: Any, after: YamlPair) -> str:
    name_alone = table.is_list and not value
    if table.flow:
        addition = inline(key) if name_alone else f"{inline(key)}: {inline(value)}"
        comma = " ," if text.endswith(":", 0, after.end) else ","  # `a:,` does not parse
        return text[: after.end] + f"{comma} {addition}" + text[after.end :]
    indent = _indent(text, after.start)
    lines = f"\n{indent}{inline(key)}" if name_alone else block({key: value}, indent, _step(text))
    if table.is_list:
        dash = text[_line_start(text, after.start) : after.start]
        lines = "\n" + dash + lines[1 + len(indent) :]
    end = _end_of_own_comments(text, after)
    return text[:end] + lines + text[end:]


def remove_entry(text: str, table: YamlMapping, entry: YamlPair) -> str:
    if not table.flow:
        return text[: _line_start(text, entry.start)] + text[_line_end(text, entry.end) + 1 :]
    if comma := _COMMA_AHEAD.match(text, entry.end):
        text = text[: comma.start(1)] + text[comma.end(1) :]
    elif len(table.entries) > 1 and (comma := _COMMA_AHEAD.match(text, table.entries[-2].end)):
        between = text[comma.end(1) : entry.start]
        if "\n" not in between:
            return text[: comma.start(1)] + text[entry.end :]
    start, end = _line_start(text, entry.start), _line_end(text, entry.end)
    if (text[start : entry.start] + text[entry.end : end]).strip():
        return text[: entry.start] + text[entry.end :]
    return text[:start] + text[end + 1 :]


def _remarks(text: str, entry: YamlPair) -> str:
    """The comments between a key and its value, that on the header of a text block included."""
    gap = text[entry.key.end : entry.value.start]
    if isinstance(entry.value, YamlScalar) and text.startswith(("|", ">"), entry.value.start):
        gap = text[entry.key.end : _line_end(text, entry.value.start)]
    comment = re.search(r"\s*#.*", gap, re.DOTALL)
    return comment[0].rstrip() if comment else ""


def _end_of_own_comments(text: str, entry: YamlPair) -> int:
    """The end of the entry's last line, or of the comments below it that are indented further."""
    deeper = re.compile(rf"(?:\n{re.escape(_indent(text, entry.start))}[ \t]+#.*)*")
    end = _line_end(text, entry.end)
    comments = deeper.match(text, end)
    return comments.end() if comments else end


def _step(text: str) -> str:
    """How the file indents one level."""
    found = _STEP.search(text)
    return found[1] if found else "  "


def _indent(text: str, position: int) -> str:
    return re.sub(r"[^\t]", " ", text[_line_start(text, position) : position])


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
