"""YAML as a tree that keeps each scalar's text and each value's place in the file."""

import re
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError

from kbfleet.config.normalize import check_characters, explain_syntax, normalize
from kbfleet.config.problems import FileProblem, Unreadable

MAX_DEPTH = 32
MAX_LINES = 50_000
MAX_VALUES = 100_000
MAX_CHARACTERS = 8 * 1024**2

# Between brackets, ruamel's C parser takes the `:` and `?` of a URL for syntax. It is shown stand-ins.
_INSIDE_TEXT = re.compile(
    r"""(!!\S*)|(?<=[^\s"'\[\]{},?]):(?=[^\s,\[\]{}])|(?<=[^\s\[{,])\?|(?<=[^\s\[{,:-] )\?"""
)
_HIDE, _SHOW = str.maketrans(":?", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", ":?")
_COLON = re.compile(r"(?:[^\S\n]*:)?")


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


def parse_tree(text: str) -> YamlNode:
    """Parse YAML into a tree. Raises Unreadable."""
    if text.count("\n") > MAX_LINES:
        raise Unreadable(
            FileProblem(MAX_LINES + 1, f"The file passes the limit of {MAX_LINES:,} lines. Shorten it.")
        )
    check_characters(text)
    normalized = normalize(text)
    try:
        return _Builder(text, normalized).document()
    except MarkedYAMLError as error:
        raise Unreadable(*explain_syntax(error, normalized)) from None


class _Builder:
    def __init__(self, text: str, normalized: str) -> None:
        self._text = text
        self._events = YAML(typ="base").parse(
            _INSIDE_TEXT.sub(lambda sign: sign[1] or sign[0].translate(_HIDE), normalized)
        )
        lines = text.split("\n")
        self._line_starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
        # Normalizing only ever lengthens a line at its start.
        self._shifts = [len(new) - len(old) for old, new in zip(lines, normalized.split("\n"), strict=True)]
        self._anchors: dict[str, tuple[YamlNode, int, int, int]] = {}
        self._values = self._characters = self._deepest = 0

    def document(self) -> YamlNode:
        root: YamlNode = YamlScalar(1, 0, 0)
        for event in self._events:
            if isinstance(event, events.DocumentStartEvent):
                node = self._node(next(self._events), depth=1)
                if isinstance(node, YamlScalar) and node.is_null:
                    continue
                if not (isinstance(root, YamlScalar) and root.is_null):
                    raise _refusal(event, "A second YAML document starts here. Remove the `---` line.")
                root = node
        return root

    def _node(self, event: Any, depth: int) -> YamlNode:
        line, start, end = event.start_mark.line + 1, self._at(event.start_mark), self._at(event.end_mark)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(event, "No anchor above has this name. Put text that starts with * in quotes.")
            target, values, characters, height = self._anchors[event.anchor or ""]
            self._count(event, values, characters, depth + height)
            return replace(target, line=line, start=start, end=end, is_alias=True)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise _refusal(event, "YAML tags are not read. Put text that starts with ! in quotes.")

        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        node: YamlNode
        if isinstance(event, events.ScalarEvent):
            plain = not event.style and event.tag is None
            end = start + len(self._text[start:end].rstrip())
            value = event.value.translate(_SHOW)
            node = YamlScalar(line, start, end, value.strip() if plain else value, plain)
        else:
            node = self._collection(event, YamlNode(line, start, end), depth)
        if event.anchor:
            weight = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (node, *weight)
        self._deepest = max(self._deepest, deepest)
        return node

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
        if not isinstance(key, YamlScalar):
            raise Unreadable(
                FileProblem(key.line, "A key must be a word. Put text that holds {{ }} in quotes.")
            )
        if value.start == value.end and (colon := _COLON.match(self._text, key.end)):
            value = YamlScalar(key.line, colon.end(), colon.end())
        return YamlPair(key, value, key.start, value.end)

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _refusal(event, f"This is nested more than {MAX_DEPTH} deep. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise _refusal(
                event,
                f"With its aliases written out, the file passes {MAX_VALUES:,} keys and values, "
                f"or {MAX_CHARACTERS // 1024**2} MiB. Put shared settings in `defaults` or in a role.",
            )

    def _at(self, mark: Any) -> int:
        if mark.line >= len(self._shifts):
            return len(self._text)
        return int(self._line_starts[mark.line] + max(mark.column - self._shifts[mark.line], 0))


def _refusal(event: Any, message: str) -> Unreadable:
    return Unreadable(FileProblem(event.start_mark.line + 1, message))
