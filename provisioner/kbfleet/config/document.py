"""A fleet file's text as plain data, with the line of every value."""

import math
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import ScalarNode

from kbfleet.config.problems import FileProblem, Keys
from kbfleet.config.tree import parse_tree
from kbvault.text.yaml.tree import YamlList, YamlMapping, YamlNode, YamlPair, YamlScalar

_MERGE = "<<"
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float"))
_MAX_NUMBER_LENGTH = 100
# Ansible leaves these as text, and ruamel would not: y and n, 1e3, -.5, _1, 09, 0:30.
_TEXT_TO_ANSIBLE = re.compile(
    r"[ynYN]|[-+]?_.*|[-+]\.(?!inf|Inf|INF).*|\._.*|[-+]?(?:[\d_]+e.*|[\d_.]+e\d+|0[\d_]*:[^.]*|0[\d_]*[89][\d_]*)",
    re.IGNORECASE,
)


class FleetDocument:
    """Scalars stay the text that was typed, except under `vars`, which are read as Ansible reads them.

    Raises Unreadable. Faults that leave the rest readable are gathered in `faults`.
    """

    def __init__(self, text: str) -> None:
        self.root = parse_tree(text)
        self.problems: list[FileProblem] = []
        self._lines: dict[Keys, int] = {(): self.root.line}
        self.data = self._read(self.root, ())

    def __contains__(self, keys: Keys) -> bool:
        return keys in self._lines

    def line_of(self, keys: Keys) -> int:
        """Return the line of that value, or of the nearest one above it that exists."""
        while keys not in self._lines:
            keys = keys[:-1]
        return self._lines[keys]

    def problem(self, keys: Keys, message: str) -> FileProblem:
        return FileProblem(self.line_of(keys), message, keys)

    def _read(self, node: YamlNode, keys: Keys) -> Any:
        node = as_mapping(node, keys) or node
        if isinstance(node, YamlMapping):
            entries = self._entries(node, keys)
            self._lines.update(((*keys, name), entry.key.line) for name, entry in entries.items())
            return {name: self._read(entry.value, (*keys, name)) for name, entry in entries.items()}
        if isinstance(node, YamlList):
            self._lines.update(((*keys, index), item.line) for index, item in enumerate(node.items))
            return [self._read(item, (*keys, index)) for index, item in enumerate(node.items)]
        assert isinstance(node, YamlScalar)
        if in_vars(keys):
            return typed(node.text) if node.plain else node.text
        names_something = bool(keys) and (isinstance(keys[-1], int) or is_name_setting(keys))
        return None if node.is_null and not (names_something and node.text == "null") else node.text

    def _entries(self, table: YamlMapping, keys: Keys) -> dict[str, YamlPair]:
        own: dict[str, YamlPair] = {}
        merged: dict[str, YamlPair] = {}
        for entry in table.entries:
            name = entry.key.text
            if name == _MERGE and entry.key.plain:
                merged = self._merged(entry.value, keys) | merged
            elif name in own:
                message = f"This is already given on line {own[name].key.line}. Keep one of the two."
                self.problems.append(FileProblem(entry.key.line, message, (*keys, name)))
            else:
                own[name] = entry
        return merged | own

    def _merged(self, node: YamlNode, keys: Keys) -> dict[str, YamlPair]:
        merged: dict[str, YamlPair] = {}
        for source in node.items if isinstance(node, YamlList) else [node]:
            if isinstance(source, YamlMapping):
                merged = self._entries(source, keys) | merged
            else:
                self.problems.append(FileProblem(source.line, "`<<` takes the alias of a set of keys.", keys))
        return merged


def mapping_at(data: Any, keys: Keys) -> dict[str, Any]:
    """Return the mapping at that place, or an empty one."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def walk(data: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Yield every value below the top, with its place."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield (*keys, key), value
            yield from walk(value, (*keys, key))


def as_mapping(node: YamlNode, keys: Keys) -> YamlMapping | None:
    """Return the node as a mapping. Where only names matter, `[alice, bob]` stands for one."""
    if isinstance(node, YamlMapping):
        return node
    if not (isinstance(node, YamlList) and takes_list_of_names(keys)):
        return None
    entries = []
    for item in node.items:
        if isinstance(item, YamlScalar):
            entries.append(YamlPair(item, YamlScalar(item.line, item.end, item.end), item.start, item.end))
        elif isinstance(item, YamlMapping) and len(item.entries) == 1:
            entries.append(YamlPair(item.entries[0].key, item.entries[0].value, item.start, item.end))
        else:
            return None
    return YamlMapping(
        node.line, node.start, node.end, node.flow, entries, is_list=True, is_alias=node.is_alias
    )


def takes_list_of_names(keys: Keys) -> bool:
    match keys:
        case ("nodes",) | ("services",) | ("workspaces",) | ("workspaces", _, "agents"):
            return True
    return False


def is_name_setting(keys: Keys) -> bool:
    """Check whether a setting holds a name.

    There `null` is a name: an old name that went unread would turn a rename into a removal.
    """
    return keys == ("name",) or (len(keys) == 3 and keys[::2] == ("workspaces", "renamed_from"))


def in_vars(keys: Keys) -> bool:
    """Check whether that is a role's variable, or a part of one."""
    match keys:
        case ("defaults" | "template", "vars", _, *_) | ("workspaces", _, "agents", _, "vars", _, *_):
            return True
        case ("workspaces", _, "defaults", "vars", _, *_) | ("nodes", _, "vars", _, *_):
            return True
    return False


def typed(text: str) -> Any:
    """Return what YAML 1.1 makes of a plain scalar, as far as JSON can carry it: a date stays text."""
    if len(text) > _MAX_NUMBER_LENGTH or _TEXT_TO_ANSIBLE.fullmatch(text):
        return text
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)
    tag = reader.resolver.resolve(ScalarNode, text, (True, False))
    if str(tag) not in _TYPED_TAGS:
        return text
    try:
        value = reader.constructor.construct_document(ScalarNode(tag, text))
    except ValueError:  # such as 0x_, which only looks like a number
        return text
    return text if isinstance(value, float) and not math.isfinite(value) else value
