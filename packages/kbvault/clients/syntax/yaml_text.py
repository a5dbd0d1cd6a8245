"""YAML. The parser gives the places and the text is spliced, since a dump would reindent and rewrap it."""

import re
import warnings
from functools import reduce
from operator import getitem
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from kbvault.clients.syntax import MAX_DEPTH, KeyPath, Malformed
from kbvault.clients.syntax.splice import (
    BracketItem,
    Brackets,
    drop_item,
    inline,
    line_start,
    next_line,
    put_item,
    skip,
    with_lines,
)

GAP = re.compile(r"(?>(?:\s+|#[^\n]*)*)")
MAX_VALUES = 100_000


class _Node:
    """Where a value stands. The children of a mapping alternate between key and value."""

    def __init__(self, event: Any) -> None:
        self.start: int = event.start_mark.index
        self.end: int = event.end_mark.index
        self.text: str = event.value if isinstance(event, events.ScalarEvent) else ""
        self.is_mapping = isinstance(event, events.MappingStartEvent)
        self.is_list = isinstance(event, events.SequenceStartEvent)
        self.is_flow = bool(getattr(event, "flow_style", False))
        self.is_absent = isinstance(event, events.ScalarEvent) and not event.value and not event.style
        self.anchor: str | None = event.anchor
        self.children: list[_Node] = []
        self.expanded_size = 1

    def pairs(self) -> list[tuple["_Node", "_Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))

    def member(self, name: str | int) -> tuple["_Node", "_Node"] | None:
        return next((pair for pair in self.pairs() if pair[0].text == name), None)

    def brackets(self) -> Brackets:
        items = [BracketItem(key.text, key.start, value.start, value.end) for key, value in self.pairs()]
        return Brackets(self.start, self.end - 1, items, GAP)


class Yaml:
    name = "YAML"
    max_bytes = 2**20

    def __init__(self) -> None:
        self._parsed: tuple[str, _Node | None] = ("", None)

    def load(self, text: str) -> Any:
        try:
            # This comes first: it refuses what would make the loader run away.
            self._root(text)
            with warnings.catch_warnings(action="ignore"):
                return YAML(typ="safe", pure=True).load(text)
        except MarkedYAMLError as error:
            # A repeated key is reported with its values, which may be secrets.
            problem = str(error.problem).partition(" with value")[0]
            mark = error.problem_mark
            raise Malformed(f"line {mark.line + 1}, column {mark.column + 1}: {problem}") from None
        except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
            raise Malformed(str(error).partition("\n")[0]) from None

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        name = path[-1]
        root = self._root(text)
        if root is None or root.is_absent:
            return with_lines(text, len(text), _block({name: value}, 0))
        parent_key, parent = _descend(root, path[:-1])
        if parent.is_list and parent.is_flow:
            return self._with_items(text, parent, [*self._items(text, path[:-1]), value])
        if parent.is_list:
            return with_lines(
                text, parent.end, f"{' ' * _indent(text, parent.children[0])}- {inline(value)}\n"
            )
        if not parent.is_mapping:
            raise Malformed("its place is taken by an alias")
        if parent.is_flow and not parent.children and parent_key and not _inside_flow(root, path[:-1]):
            return _replace(text, parent_key, parent, {name: value})
        if parent.is_flow:
            return put_item(text, parent.brackets(), name, value, step=None)
        if member := parent.member(name):
            return _replace(text, *member, value)
        return with_lines(text, parent.end, _block({name: value}, _indent(text, parent.children[0])))

    def drop(self, text: str, path: KeyPath) -> str:
        root = self._root(text)
        assert root is not None
        parent_key, parent = _descend(root, path[:-1])
        if parent.is_list and parent_key and isinstance(number := path[-1], int):
            items, item = self._items(text, path[:-1]), parent.children[number]
            if parent.is_flow:
                return self._with_items(text, parent, items[:number] + items[number + 1 :])
            text = text[: line_start(text, item.start)] + text[next_line(text, item.end) :]
            at = _after_colon(text, parent_key)
            return text if len(items) > 1 else f"{text[:at]} []{text[at:]}"
        key, value = _descend(parent, path[-1:])
        assert key is not None
        if parent.is_flow:
            return drop_item(text, parent.brackets(), path[-1])
        text = text[: line_start(text, key.start)] + text[next_line(text, value.end) :]
        if parent_key and len(parent.children) == 2:
            # With nothing left under it, the parent would read as null.
            at = _after_colon(text, parent_key)
            text = text[:at] + " {}" + text[at:]
        return text

    def _items(self, text: str, path: KeyPath) -> list[Any]:
        return list(reduce(getitem, path, self.load(text)))

    def _with_items(self, text: str, flow_list: _Node, items: list[Any]) -> str:
        return text[: flow_list.start] + inline(items) + text[flow_list.end :]

    def _root(self, text: str) -> _Node | None:
        if self._parsed[0] != text:
            self._parsed = (text, _locate(text))
        return self._parsed[1]


def _locate(text: str) -> _Node | None:
    open_nodes: list[_Node] = []
    anchored_sizes: dict[str, int] = {}
    for event in YAML(typ="safe", pure=True).parse(text):
        where = f"line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            open_nodes.append(_Node(event))
            if len(open_nodes) > MAX_DEPTH:
                raise Malformed(f"{where}: more than {MAX_DEPTH} levels of nesting")
            continue
        if isinstance(event, events.CollectionEndEvent):
            node = open_nodes.pop()
            node.end = event.end_mark.index if node.is_flow else node.children[-1].end
        elif isinstance(event, events.NodeEvent):
            node = _Node(event)
        else:
            continue

        if isinstance(event, events.AliasEvent):
            if any(outer.anchor == node.anchor for outer in open_nodes):
                raise Malformed(f"{where}: an alias stands inside its own anchor")
            node.expanded_size = anchored_sizes.get(event.anchor, 1)
        elif node.anchor:
            anchored_sizes[node.anchor] = node.expanded_size
        if not open_nodes:
            return node
        parent = open_nodes[-1]
        if node.is_absent and not node.anchor and parent.is_mapping and len(parent.children) % 2:
            # The parser may place a missing value at the next key, beyond any comments.
            node.start = node.end = _after_colon(text, parent.children[-1])
        parent.children.append(node)
        parent.expanded_size += node.expanded_size
        if parent.expanded_size > MAX_VALUES:
            raise Malformed(f"{where}: more than {MAX_VALUES:,} values once aliases are expanded")
    return None


def _descend(node: _Node, path: KeyPath) -> tuple[_Node | None, _Node]:
    key = None
    for name in path:
        member = node.member(name)
        if member is None:
            raise Malformed(f"{name} comes from an alias")
        key, node = member
    return key, node


def _inside_flow(root: _Node, path: KeyPath) -> bool:
    return _descend(root, path[:-1])[1].is_flow


def _replace(text: str, key: _Node, old: _Node, value: Any) -> str:
    at = _after_colon(text, key)
    end = at + len(text[at : old.end].rstrip())
    if not isinstance(value, dict):
        return f"{text[:at]} {inline(value)}{text[end:]}"
    return with_lines(text[:at] + text[end:], at, _block(value, _indent(text, key) + 2))


def _block(mapping: dict[Any, Any], column: int) -> str:
    lines = ""
    for name, value in mapping.items():
        label = " " * column + f"{name}:"
        if isinstance(value, dict) and value:
            lines += f"{label}\n{_block(value, column + 2)}"
        else:
            lines += f"{label} {inline(value)}\n"
    return lines


def _indent(text: str, key: _Node) -> int:
    before = text[line_start(text, key.start) : key.start]
    return len(before) - len(before.lstrip())


def _after_colon(text: str, key: _Node) -> int:
    colon = skip(GAP, text, key.end)
    return colon + 1 if text.startswith(":", colon) else key.end
