"""YAML, edited by the editor that fleet files use."""

import warnings
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from kbvault.clients.syntax import KeyPath, Malformed
from kbvault.clients.syntax.splice import with_lines
from kbvault.text.yaml import splice
from kbvault.text.yaml.emit import block
from kbvault.text.yaml.tree import UnfitYaml, YamlList, YamlMapping, YamlNode, YamlPair, first_tree


class Yaml:
    name = "YAML"
    max_bytes = 2**20

    def load(self, text: str) -> Any:
        try:
            # This comes first: it refuses what would make the loader run away.
            _root(text)
            with warnings.catch_warnings(action="ignore"):
                return YAML(typ="safe", pure=True).load(text)
        except MarkedYAMLError as error:
            # A repeated key is reported with its values, which may be secrets.
            problem = str(error.problem).partition(" with value")[0]
            mark = error.problem_mark
            raise Malformed(f"line {mark.line + 1}, column {mark.column + 1}: {problem}") from None
        except (UnfitYaml, YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:
            raise Malformed(str(error).partition("\n")[0]) from None

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        name = str(path[-1])
        if _root(text) is None:
            return with_lines(text, len(text), block({name: value}, "", "  ").lstrip() + "\n")
        above, parent = _parent(text, path)
        if isinstance(parent, YamlList):
            return splice.add_item(text, parent, value, after=next(reversed(parent.items), None))
        if entry := parent.find(name):
            return splice.replace_value(text, parent, entry, value)
        if above and not parent.entries:
            return splice.replace_value(text, *above, {name: value})
        return splice.add_entry(text, parent, name, value, after=next(reversed(parent.entries), None))

    def drop(self, text: str, path: KeyPath) -> str:
        above, parent = _parent(text, path)
        if isinstance(parent, YamlList):
            edited = splice.remove_entry(text, parent, parent.items[int(path[-1])])
            count, empty = len(parent.items), "[]"
        else:
            edited = splice.remove_entry(text, parent, _entry(parent, path[-1]))
            count, empty = len(parent.entries), "{}"
        if above is None or parent.flow or count > 1:
            return edited
        # With nothing left under it, the parent would read as null.
        at = text.index(":", above[1].key.end) + 1
        return f"{edited[:at]} {empty}{edited[at:]}"


@lru_cache(maxsize=1)
def _root(text: str) -> YamlNode | None:
    return first_tree(text, YAML(typ="safe", pure=True).parse(text))


def _parent(text: str, path: KeyPath) -> tuple[tuple[YamlMapping, YamlPair] | None, YamlMapping | YamlList]:
    """The entry above the end of a path, with its table, and that entry's value."""
    above, node = None, _root(text)
    for name in path[:-1]:
        assert isinstance(node, YamlMapping)
        above = node, _entry(node, name)
        node = above[1].value
        if node.is_alias:
            raise Malformed("its place is taken by an alias")
    assert isinstance(node, YamlMapping | YamlList)
    return above, node


def _entry(table: YamlMapping, name: str | int) -> YamlPair:
    if (entry := table.find(name)) is None:
        raise Malformed(f"{name} comes from an alias")
    return entry
