"""YAML as a tree that keeps each scalar's text and each value's place in the file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import events

MAX_VALUES = 100_000
MAX_CHARACTERS = 8 * 1024**2

_COLON = re.compile(r"(?:[^\S\n]*:)?")


class UnfitYaml(Exception):
    """YAML that parses, and that is not read."""

    def __init__(self, line: int, problem: str, advice: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line, self.problem, self.advice = line, problem, advice


@dataclass
class YamlNode:
    line: int
    start: int
    end: int
    is_alias: bool = field(default=False, kw_only=True)


@dataclass
class YamlScalar(YamlNode):
    text: str = ""
    plain: bool = True

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


@dataclass
class YamlPair:
    key: YamlScalar
    value: YamlNode
    start: int
    end: int


@dataclass
class YamlList(YamlNode):
    flow: bool = False
    items: list[YamlNode] = field(default_factory=list)


@dataclass
class YamlMapping(YamlNode):
    flow: bool = False
    entries: list[YamlPair] = field(default_factory=list)
    is_list: bool = False
    """Whether it was written as a list of names."""

    def find(self, key: str | int) -> YamlPair | None:
        return next((entry for entry in self.entries if entry.key.text == key), None)


class TreeBuilder:
    """Builds trees from the parser's events, and refuses depth and aliases before they cost anything."""

    max_depth = 100
    too_large_advice = "Shorten it."

    def __init__(self, text: str, parsed: Iterable[Any]) -> None:
        self._text = text
        self._events = iter(parsed)
        self._anchors: dict[str, tuple[YamlNode, int, int, int] | None] = {}  # None until its value ends
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[tuple[int, YamlNode]]:
        """Yield each document that holds something, with the line where it starts."""
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                line, node = event.start_mark.line + 1, self._node(next(self._events), depth=1)
                if not (isinstance(node, YamlScalar) and node.is_null):
                    yield line, node

    def _node(self, event: Any, depth: int) -> YamlNode:
        place = YamlNode(event.start_mark.line + 1, self._at(event.start_mark), self._at(event.end_mark))
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor or "", place, depth)
        if event.anchor:
            self._anchors[event.anchor] = None
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(place, 1, len(getattr(event, "value", "")), depth)
        is_scalar = isinstance(event, events.ScalarEvent)
        node = self._scalar(event, place) if is_scalar else self._collection(event, place, depth)
        if event.anchor:
            weight = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (node, *weight)
        self._deepest = max(self._deepest, deepest)
        return node

    def _alias(self, name: str, place: YamlNode, depth: int) -> YamlNode:
        if name not in self._anchors:
            raise UnfitYaml(
                place.line, "No anchor above has this name", "Put text that starts with * in quotes."
            )
        if (anchored := self._anchors[name]) is None:
            raise UnfitYaml(place.line, "An alias stands inside its own anchor", "Remove it.")
        target, values, characters, height = anchored
        self._count(place, values, characters, depth + height)
        return replace(target, line=place.line, start=place.start, end=place.end, is_alias=True)

    def _scalar(self, event: Any, place: YamlNode) -> YamlScalar:
        plain, written = not event.style and event.tag is None, self._text[place.start : place.end]
        # Blank lines at the end belong to the value only in a text block that keeps them, `|+`.
        written = written.removesuffix("\n") if event.value.endswith("\n\n") else written.rstrip()
        text = event.value.strip() if plain else event.value
        return YamlScalar(place.line, place.start, place.start + len(written), text, plain)

    def _collection(self, opening: Any, place: YamlNode, depth: int) -> YamlNode:
        children = []
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        flow = bool(opening.flow_style)
        # The parser ends a block where the next token starts, past comments that are not its own.
        closing = self._text[self._at(event.start_mark) : self._at(event.end_mark)]
        end = self._at(event.end_mark) if closing in ("]", "}") else None
        if isinstance(opening, events.SequenceStartEvent):
            return YamlList(place.line, place.start, end or children[-1].end, flow, children)
        entries = [self._entry(key, value) for key, value in zip(children[::2], children[1::2], strict=True)]
        return YamlMapping(place.line, place.start, end or entries[-1].end, flow, entries)

    def _entry(self, key: YamlNode, value: YamlNode) -> YamlPair:
        if not isinstance(key, YamlScalar):  # as in a template's `{{date}}`
            key = YamlScalar(key.line, key.start, key.end)
        if value.start == value.end and (colon := _COLON.match(self._text, key.end)):
            value = YamlScalar(key.line, colon.end(), colon.end())
        start = key.start - 2 if self._text.endswith("? ", 0, key.start) else key.start
        return YamlPair(key, value, start, value.end)

    def _count(self, place: YamlNode, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > self.max_depth:
            raise UnfitYaml(
                place.line, f"This is nested more than {self.max_depth} levels deep", "Flatten it."
            )
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values, or {MAX_CHARACTERS // 1024**2} MiB"
            problem = f"With its aliases written out, the file passes {limits}"
            raise UnfitYaml(place.line, problem, self.too_large_advice)

    def _at(self, mark: Any) -> int:
        return int(mark.index)


def first_tree(text: str, parsed: Iterable[Any]) -> YamlNode | None:
    return next((node for _, node in TreeBuilder(text, parsed).documents()), None)
