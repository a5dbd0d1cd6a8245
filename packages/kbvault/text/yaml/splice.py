"""Setting and removing one value in YAML text, by changing only the characters that spell it."""

import re
from typing import Any

from kbvault.text.yaml.emit import block, inline
from kbvault.text.yaml.tree import YamlList, YamlMapping, YamlNode, YamlPair, YamlScalar

_COMMA_AHEAD = re.compile(r"(?>(?:\s|#.*)*)(, ?)")
_STEP = re.compile(r"^[\w-]+:[ \t]*(?:#.*)?\n(?>(?:[ \t]*(?:#.*)?\n)*)([ \t]+)", re.MULTILINE)

_Collection = YamlMapping | YamlList
_Member = YamlPair | YamlNode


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


def add_entry(text: str, table: YamlMapping, key: str, value: Any, after: YamlPair | None) -> str:
    """Add a key, after an entry unless there is none. In a list of names, one with no value stands alone."""
    if table.is_list and not value:
        return add_item(text, table, key, after)
    if table.flow or after is None:
        return _between_brackets(text, table, f"{inline(key)}: {inline(value)}", after)
    lines = block({key: value}, _indent(text, after.start), _step(text))
    return _on_new_line(text, lines.lstrip(), after, is_item=table.is_list)


def add_item(text: str, items: _Collection, value: Any, after: _Member | None) -> str:
    if items.flow or after is None:
        return _between_brackets(text, items, inline(value), after)
    return _on_new_line(text, inline(value), after, is_item=True)


def remove_entry(text: str, table: _Collection, entry: _Member) -> str:
    if not table.flow:
        return text[: _line_start(text, entry.start)] + text[_line_end(text, entry.end) + 1 :]
    members = table.items if isinstance(table, YamlList) else table.entries
    if comma := _COMMA_AHEAD.match(text, entry.end):
        text = text[: comma.start(1)] + text[comma.end(1) :]
    elif len(members) > 1 and (comma := _COMMA_AHEAD.match(text, members[-2].end)):
        between = text[comma.end(1) : entry.start]
        if "\n" not in between:
            return text[: comma.start(1)] + text[entry.end :]
    start, end = _line_start(text, entry.start), _line_end(text, entry.end)
    if (text[start : entry.start] + text[entry.end : end]).strip():
        return text[: entry.start] + text[entry.end :]
    return text[:start] + text[end + 1 :]


def _between_brackets(text: str, table: _Collection, addition: str, after: _Member | None) -> str:
    if after is None:
        return text[: table.end - 1] + addition + text[table.end - 1 :]
    comma = " ," if text.endswith(":", 0, after.end) else ","  # `a:,` does not parse
    return text[: after.end] + f"{comma} {addition}" + text[after.end :]


def _on_new_line(text: str, addition: str, after: _Member, *, is_item: bool) -> str:
    margin = text[_line_start(text, after.start) : after.start] if is_item else _indent(text, after.start)
    end = _end_of_own_comments(text, after)
    return f"{text[:end]}\n{margin}{addition}{text[end:]}"


def _remarks(text: str, entry: YamlPair) -> str:
    """The comments between a key and its value, that on the header of a text block included."""
    gap = text[entry.key.end : entry.value.start]
    if isinstance(entry.value, YamlScalar) and text.startswith(("|", ">"), entry.value.start):
        gap = text[entry.key.end : _line_end(text, entry.value.start)]
    comment = re.search(r"\s*#.*", gap, re.DOTALL)
    return comment[0].rstrip() if comment else ""


def _end_of_own_comments(text: str, entry: _Member) -> int:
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
