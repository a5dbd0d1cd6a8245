"""Text edits that the formats share: whole lines, and items between brackets."""

import json
import re
from typing import Any, NamedTuple


class BracketItem(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


class Brackets(NamedTuple):
    opening: int
    closing: int
    items: list[BracketItem]
    # Matches any run of blanks and comments.
    gap: re.Pattern[str]

    def find(self, key: str | int) -> BracketItem | None:
        """Find an item by its key. Where a key is repeated, the last one counts."""
        return next((item for item in reversed(self.items) if item.key == key), None)


def inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def skip(gap: re.Pattern[str], text: str, position: int) -> int:
    match = gap.match(text, position)
    return match.end() if match else position


def line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def next_line(text: str, end: int) -> int:
    """Find where the line after a span starts. A span may end with its line break."""
    return text.find("\n", max(end - 1, 0)) + 1 or len(text)


def with_lines(text: str, after: int, lines: str) -> str:
    at = next_line(text, after)
    separator = "\n" if at and text[at - 1] != "\n" else ""
    return text[:at] + separator + lines + text[at:]


def own_indent(text: str, position: int) -> str | None:
    """Return the blanks before a position, or None if something else is there on its line."""
    before = text[line_start(text, position) : position]
    return None if before.strip() else before


def put_item(text: str, brackets: Brackets, key: str | int, value: Any, *, step: str) -> str:
    """Add an item between brackets. `step` is one level of indentation."""
    if existing := brackets.find(key):
        return text[: existing.value_start] + inline(value) + text[existing.end :]

    label = f"{inline(key)}: " if isinstance(key, str) else ""
    if not brackets.items:
        return _fill(text, brackets, label, value, step)

    last = brackets.items[-1]
    indent = own_indent(text, last.start)
    if indent is None or own_indent(text, brackets.closing) is None:
        return f"{text[: last.end]}, {label}{inline(value)}{text[last.end :]}"

    # The new item gets a line of its own, below any comment on the last one.
    new = indent + label + _spread(value, indent, step)
    at = line_start(text, brackets.closing)
    if _comma_after(text, brackets, last) is not None:
        return f"{text[:at]}{new},\n{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{new}\n{text[at:]}"


def drop_item(text: str, brackets: Brackets, key: str | int) -> str:
    item = brackets.find(key)
    assert item is not None
    comma = _comma_after(text, brackets, item)
    if comma is not None:
        text = text[:comma] + text[comma + 1 :]
        return _cut(text, item.start, item.end)

    text = _cut(text, item.start, item.end)
    if len(brackets.items) > 1:
        comma = skip(brackets.gap, text, brackets.items[-2].end)
        text = text[:comma] + text[comma + 1 :]
    return text


def _fill(text: str, brackets: Brackets, label: str, value: Any, step: str) -> str:
    line = text[line_start(text, brackets.opening) : brackets.opening]
    outer = line[: len(line) - len(line.lstrip())]
    new = outer + step + label + _spread(value, outer + step, step)
    return f"{text[: brackets.closing].rstrip()}\n{new}\n{outer}{text[brackets.closing :]}"


def _spread(value: Any, indent: str, step: str) -> str:
    if not isinstance(value, dict) or not value:
        return inline(value)
    inner = indent + step
    lines = [f"{inner}{inline(key)}: {_spread(member, inner, step)}" for key, member in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def _comma_after(text: str, brackets: Brackets, item: BracketItem) -> int | None:
    position = skip(brackets.gap, text, item.end)
    return position if text[position] == "," else None


def _cut(text: str, start: int, end: int) -> str:
    """Removes a span, with its line if nothing else is on it."""
    if own_indent(text, start) is None:
        return text[:start].removesuffix(" ") + text[end:]
    rest, _, following = text[end:].partition("\n")
    if rest.strip():
        return text[:start] + text[end:].lstrip(" ")
    return text[: line_start(text, start)] + following
