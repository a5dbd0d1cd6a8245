"""TOML, edited a statement at a time.

tomlkit counts the comment above a table as part of the table before it, and would delete it with ours.
It is used only inside inline tables.
"""

import re
import tomllib
from collections.abc import Iterator
from typing import Any, NamedTuple

from kbvault.clients.syntax import KeyPath, Malformed
from kbvault.clients.syntax.splice import inline, line_start, next_line, with_lines

TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?>(?:\\.|[^"\\])*)"'''
    r"""|'''.*?'{3,5}|'[^']*'"""
    r"""|\#[^\n]*|[\[\]{}=\n]|[^\s\[\]{}="'\#]+""",
    re.DOTALL,
)
BLANK_LAST_LINE = re.compile(r"(?<=\n)\r?\n\Z")


class _Statement(NamedTuple):
    """A table's header, or a key with its value."""

    table: KeyPath
    # Empty for a header.
    key: KeyPath
    start: int
    value_start: int
    end: int

    @property
    def path(self) -> KeyPath:
        return self.table + self.key


class Toml:
    name = "TOML"
    max_bytes = 2**20

    def load(self, text: str) -> Any:
        try:
            return tomllib.loads(text)
        except ValueError as error:
            raise Malformed(str(error)) from None

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        statements = list(_statements(text))
        if holder := _holder(statements, path):
            return _edit_inline(text, holder, path, value)
        if isinstance(value, dict):
            return _with_table(_without(text, statements, path), path, value)

        parent = path[:-1]
        siblings = [s for s in statements if _under(s.path, parent) and _under(parent, s.table)]
        for sibling in siblings:
            if sibling.path == path:
                return text[: sibling.value_start] + inline(value) + text[sibling.end :]
        if not siblings and not parent:
            # A top-level key must come before any table, and a schema directive before everything.
            at = next_line(text, 1) if text.startswith("#:") else 0
            return f"{text[:at]}{path[-1]} = {inline(value)}\n{text[at:]}"
        if not siblings:
            return _with_table(text, parent, {path[-1]: value})
        last = siblings[-1]
        return with_lines(text, last.end, f"{_dotted(path[len(last.table) :])} = {inline(value)}\n")

    def drop(self, text: str, path: KeyPath) -> str:
        statements = list(_statements(text))
        if holder := _holder(statements, path):
            return _edit_inline(text, holder, path, None)
        text = _without(text, statements, path)
        parent = path[:-1]
        if parent and not any(_under(s.path, parent) and not _under(s.path, path) for s in statements):
            # The parent was only implied by what has just gone.
            return _with_table(text, parent, {})
        return text


def _statements(text: str) -> Iterator[_Statement]:
    """The text is known to be valid, so only strings, comments and brackets need telling apart."""
    table: KeyPath = ()
    tokens: list[re.Match[str]] = []
    depth = 0
    for token in TOKEN.finditer(text + "\n"):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0][0] not in "#\n":
            tokens.append(token)
        if token[0] != "\n" or depth or not tokens:
            continue
        start, end = tokens[0].start(), tokens[-1].end()
        if text[start] == "[":
            table = _keys(text[start:end].strip("[]"))
            yield _Statement(table, (), start, end, end)
        else:
            equals = [token[0] for token in tokens].index("=")
            key = _keys(text[start : tokens[equals].start()])
            yield _Statement(table, key, start, tokens[equals + 1].start(), end)
        tokens = []


def _keys(spelling: str) -> KeyPath:
    keys = []
    nested = tomllib.loads(f"{spelling} = 0")
    while nested:
        ((key, nested),) = nested.items()
        keys.append(key)
    return tuple(keys)


def _under(path: KeyPath, ancestor: KeyPath) -> bool:
    return path[: len(ancestor)] == ancestor


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _holder(statements: list[_Statement], path: KeyPath) -> _Statement | None:
    """The statement whose inline table holds the path."""
    return next((s for s in statements if s.key and _under(path[:-1], s.path)), None)


def _edit_inline(text: str, holder: _Statement, path: KeyPath, value: Any) -> str:
    """TOML has no null, so None asks for removal."""
    import tomlkit

    table: Any = tomlkit.value(text[holder.value_start : holder.end])
    parent = table
    for key in path[len(holder.path) : -1]:
        parent = parent[key]
    if value is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return text[: holder.value_start] + str(table.as_string()) + text[holder.end :]


def _without(text: str, statements: list[_Statement], path: KeyPath) -> str:
    for statement in reversed(statements):
        if _under(statement.path, path):
            before = text[: line_start(text, statement.start)]
            if not statement.key:
                before = BLANK_LAST_LINE.sub("", before)
            text = before + text[next_line(text, statement.end) :]
    return text


def _with_table(text: str, path: KeyPath, table: dict[Any, Any]) -> str:
    subtables = {key: value for key, value in table.items() if isinstance(value, dict)}
    lines = "".join(f"{key} = {inline(value)}\n" for key, value in table.items() if key not in subtables)
    if lines or not subtables:
        blank_line = "\n" if text else ""
        text = with_lines(text, len(text), f"{blank_line}[{_dotted(path)}]\n{lines}")
    for key, subtable in subtables.items():
        text = _with_table(text, (*path, key), subtable)
    return text
