"""TOML, edited with tomlkit."""

import functools
import operator
import re
import tomllib
from itertools import takewhile
from typing import Any, cast

import tomlkit
from tomlkit.items import InlineTable

from kbvault.clients.syntax import KeyPath, Malformed
from kbvault.clients.syntax.splice import next_line, with_lines

_BLANK_LAST_LINE = re.compile(r"(?<=\n)\r?\n\Z")


class Toml:
    name = "TOML"
    max_bytes = 2**20

    def load(self, text: str) -> Any:
        try:
            return tomllib.loads(text)
        except ValueError as error:
            raise Malformed(str(error)) from None

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        document, parent = _open(text, path)
        is_new = not isinstance(parent, list) and path[-1] not in parent
        if isinstance(value, dict) and not isinstance(parent, InlineTable):
            # At the end: tomlkit would put it between a neighbour and that neighbour's comment or keys.
            text = text if is_new else self.drop(text, path)
            nested = functools.reduce(lambda inner, key: {key: inner}, reversed(path), value)
            return with_lines(text, len(text), "\n" * bool(text) + tomlkit.dumps(nested))
        if is_new and parent is document:
            at = next_line(text, 1) if text.startswith("#:") else 0  # a schema directive stays first
            return text[:at] + tomlkit.dumps({str(path[-1]): value}) + text[at:]
        if isinstance(parent, list):
            parent.append(value)
        else:
            parent[path[-1]] = value
        return tomlkit.dumps(document)

    def drop(self, text: str, path: KeyPath) -> str:
        document, parent = _open(text, path)
        is_table = isinstance(parent[path[-1]], dict)
        del parent[path[-1]]
        edited = tomlkit.dumps(document)
        if is_table:
            edited = _with_following_comments(text, edited)
        # A parent that had no header of its own goes with its last child.
        header = f"\n[{'.'.join(map(str, path[:-1]))}]\n"
        return (
            edited
            if _has(self.load(edited), path[:-1])
            else with_lines(edited, len(edited), header[not edited :])
        )


def _open(text: str, path: KeyPath) -> tuple[tomlkit.TOMLDocument, Any]:
    document = tomlkit.parse(text)
    return document, functools.reduce(operator.getitem, path[:-1], cast(Any, document))


def _has(data: Any, path: KeyPath) -> bool:
    return not path or (path[0] in data and _has(data[path[0]], path[1:]))


def _with_following_comments(before: str, after: str) -> str:
    """Put back the comments below a removed table, which tomlkit counts as part of that table."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    start = next((number for number, line in enumerate(new) if [line] != old[number : number + 1]), len(new))
    removed = old[start : start + len(old) - len(new)]
    if not removed or not removed[0].lstrip().startswith("["):
        return after
    kept = list(takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(removed)))[::-1]
    return _BLANK_LAST_LINE.sub("", "".join(new[:start])) + "".join(kept + new[start:])
