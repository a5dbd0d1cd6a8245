"""A note's properties. Every scalar stays the text that was typed: `no` is not False, nor `010` eight."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from kbvault.limits import MAX_FRONTMATTER_CHARACTERS, MAX_FRONTMATTER_DEPTH
from kbvault.markdown.encoding import NEWLINE, without_surrogates

_OPENING = re.compile(r"---[ \t]*+(?:\r\n|\n|\r)")
_CLOSING = re.compile(r"(?<=[\r\n])---[ \t]*+(?:\r\n|\n|\r|\Z)")
# As French keyboards and word processors put it after a colon, where YAML needs a plain one.
_NO_BREAK_SPACE = re.compile(r"^( *+(?:[\w-]++:|-))[\u00a0\u202f]", re.MULTILINE)
NULLS = frozenset({"", "~", "null", "Null", "NULL"})

_WORDS = r"\w(?>(?:[\w./'()-]|:(?=\w)| ++(?=[\w(]))*)"
_SIMPLE_VALUE = re.compile(rf'({_WORDS})|"([\w ./#|:,\'()\[\]-]*+)"')
_SIMPLE_ENTRY = re.compile(r"(\w[\w-]{0,100}):(?: ++(.*))?")
_SIMPLE_ITEM = re.compile(r"( *+)- ++(.*)")


class InvalidYaml(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Frontmatter:
    end: int = 0  # where the body starts
    properties: dict[str, Any] = field(default_factory=dict)  # of text, None, lists and mappings
    problem: str = ""

    def texts(self, key: str) -> list[str]:
        """Return a property's value or the items of its list, less empty and nested ones. Case is ignored."""
        values = [value for name, value in self.properties.items() if name.lower() == key]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        return [item.strip() for item in items if isinstance(item, str) and item.strip()]

    def text(self, key: str) -> str:
        return next(iter(self.texts(key)), "")

    def all_texts(self) -> Iterator[str]:
        waiting: list[Any] = [self.properties]
        while waiting:
            value = waiting.pop()
            if isinstance(value, str):
                yield value
            elif value:
                waiting += reversed(value.values() if isinstance(value, dict) else value)


def parse_frontmatter(text: str) -> Frontmatter:
    opening = _OPENING.match(text)
    closing = opening and _CLOSING.search(text, opening.end())
    if not opening or not closing:
        return Frontmatter()
    block = text[opening.end() : closing.start()]
    if len(block) > MAX_FRONTMATTER_CHARACTERS:
        return Frontmatter(closing.end(), problem=f"it is over {MAX_FRONTMATTER_CHARACTERS:,} characters")
    return _read_block(block, closing.end())


def with_plain_spaces(block: str) -> str:
    return _NO_BREAK_SPACE.sub(r"\1 ", block)


@lru_cache(maxsize=4)  # a write meets the same block several times, and the YAML library is slow
def _read_block(block: str, end: int) -> Frontmatter:
    block = with_plain_spaces(block)
    try:
        properties = read_simple_yaml(block)
        return Frontmatter(end, read_yaml(block) if properties is None else properties)
    except InvalidYaml as error:
        return Frontmatter(end, problem=str(error))


def read_simple_yaml(block: str) -> dict[str, Any] | None:
    """Read flat keys with plain words and lists, which is nearly every note. Returns None for anything else.

    The YAML library takes longer over such a block than all the rest of indexing the note.
    """
    properties: dict[str, Any] = {}
    list_key, list_indent = None, None
    try:
        for line in filter(None, (line.rstrip(" ") for line in NEWLINE.split(block))):
            if (entry := _SIMPLE_ENTRY.fullmatch(line)) and entry[1] not in properties:
                key, value = entry[1], entry[2] or ""
                list_key, list_indent = None if value else key, None
                if value.startswith("[") and value.endswith("]"):
                    properties[key] = [_simple_value(item.strip(" ")) for item in value[1:-1].split(",")]
                else:
                    properties[key] = _simple_value(value) if value else None
            elif list_key and (item := _SIMPLE_ITEM.fullmatch(line)) and list_indent in (None, item[1]):
                if list_indent is None:
                    properties[list_key], list_indent = [], item[1]
                properties[list_key].append(_simple_value(item[2]))
            else:
                return None
    except InvalidYaml:
        return None
    return properties


def _simple_value(text: str) -> str | None:
    found = _SIMPLE_VALUE.fullmatch(text)
    if found is None:
        raise InvalidYaml
    return None if found[1] in NULLS else found[1] or found[2]


def read_yaml(block: str, first_line: int = 2) -> dict[str, Any]:
    """Read YAML from the parser's events, so that aliases and depth are refused before they cost anything."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    events = YAML(typ="base", pure=True).parse(block)
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = _collection(events, 0)
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it is not YAML"
        raise InvalidYaml(f"line {mark.line + first_line}: {problem}" if mark else problem) from None
    if documents in ([], [None]):
        return {}
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InvalidYaml("it is not a list of `key: value` lines")
    return documents[0]


def _collection(events: Iterator[Any], depth: int) -> list[Any]:
    if depth > MAX_FRONTMATTER_DEPTH:
        raise InvalidYaml(f"it nests more than {MAX_FRONTMATTER_DEPTH} levels deep")
    items: list[Any] = []
    for event in events:
        match type(event).__name__:
            case "ScalarEvent":
                is_null = not event.style and event.value in NULLS
                items.append(None if is_null else without_surrogates(event.value))
            case "SequenceStartEvent":
                items.append(_collection(events, depth + 1))
            case "MappingStartEvent":
                items.append(_mapping(_collection(events, depth + 1)))
            case "SequenceEndEvent" | "MappingEndEvent":
                break
            case "AliasEvent":
                raise InvalidYaml(f"line {event.start_mark.line + 2}: YAML aliases are not read")
    return items


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        name = key if isinstance(key, str) else repr(key)
        if name in mapping:
            raise InvalidYaml(f"the key {name[:50]!r} is there twice")
        mapping[name] = value
    return mapping
