"""JSON, JSON with comments and JSON5. Edits need the place of each value, which `json` does not tell."""

import json
import re
from typing import Any

from kbvault.clients.syntax import MAX_DEPTH, KeyPath, Malformed
from kbvault.clients.syntax.splice import BracketItem, Brackets, drop_item, put_item, skip

BLANKS = re.compile(r"[ \t\r\n]*")
BLANKS_AND_COMMENTS = re.compile(r"(?>(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*)", re.DOTALL)
JSON5_GAP = re.compile(r"(?>(?:[\s\ufeff]+|//[^\r\n\u2028\u2029]*|/\*.*?\*/)*)", re.DOTALL)
GAPS = {"JSON": BLANKS, "JSONC": BLANKS_AND_COMMENTS, "JSON5": JSON5_GAP}

JSON5_STRING = re.compile(r"""(["'])((?>(?:\\\r\n|\\.|(?!\1)[^\\\r\n])*))\1""", re.DOTALL)
JSON5_NAME = re.compile(r"(?!\d)(?:[\w$\u0300-\u036f]|\\u[0-9a-fA-F]{4})+")
JSON5_NUMBER = re.compile(
    r"[+-]?(?:(?P<hex>0[xX][0-9a-fA-F]+)|Infinity|NaN|(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)"
)
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|\r\n|.)", re.DOTALL)
CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v", "0": "\0"}
FIRST_INDENT = re.compile(r"^[ \t]+(?=[\w\"'$])", re.MULTILINE)


class Json:
    # Claude Code keeps its history beside its settings.
    max_bytes = 64 * 2**20

    def __init__(self, dialect: str) -> None:
        self.name = dialect

    def load(self, text: str) -> Any:
        reader = _Reader(text, self.name)
        start = reader.skip(0)
        if start == len(text):
            return None
        value, end = reader.value(start, depth=0)
        if reader.skip(end) < len(text):
            raise reader.expected("the end of the file", reader.skip(end))
        return value

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        if skip(GAPS[self.name], text, 0) == len(text):
            text = (text.rstrip() + "\n{}\n").lstrip("\n")
        indent = FIRST_INDENT.search(text)
        return put_item(text, self._parent(text, path), path[-1], value, step=indent[0] if indent else "  ")

    def drop(self, text: str, path: KeyPath) -> str:
        return drop_item(text, self._parent(text, path), path[-1])

    def _parent(self, text: str, path: KeyPath) -> Brackets:
        reader = _Reader(text, self.name)
        brackets, _ = reader.container(reader.skip(0), depth=0)
        for key in path[:-1]:
            item = brackets.find(key)
            assert item is not None
            brackets, _ = reader.container(item.value_start, depth=0)
        return brackets


class _Reader:
    def __init__(self, text: str, dialect: str) -> None:
        self.text = text
        self.json5 = dialect == "JSON5"
        self.gap = GAPS[dialect]
        self.plain = json.JSONDecoder()

    def skip(self, position: int) -> int:
        return skip(self.gap, self.text, position)

    def expected(self, what: str, position: int) -> Malformed:
        line = self.text.count("\n", 0, position) + 1
        column = position - self.text.rfind("\n", 0, position)
        found = repr(self.text[position]) if position < len(self.text) else "the end of the file"
        return Malformed(f"line {line}, column {column}: expected {what}, found {found}")

    def value(self, start: int, depth: int) -> tuple[Any, int]:
        if depth > MAX_DEPTH:
            raise self.expected(f"at most {MAX_DEPTH} levels of nesting", start)
        # Most of any file is plain JSON, which the standard decoder reads far faster. It gets a
        # second try only near the top, because each failure costs a count of the lines before it.
        is_container = self.text.startswith(("{", "["), start)
        if not self.json5 and (depth <= 1 or not is_container):
            try:
                return self.plain.raw_decode(self.text, start)
            except (ValueError, RecursionError):
                pass
        if is_container:
            brackets, values = self.container(start, depth)
            if self.text[start] == "[":
                return values, brackets.closing + 1
            return dict(zip((item.key for item in brackets.items), values, strict=True)), brackets.closing + 1
        if self.json5 and (scalar := self._json5_scalar(start)):
            return scalar
        raise self.expected("a value", start)

    def container(self, opening: int, depth: int) -> tuple[Brackets, list[Any]]:
        closer = "}" if self.text[opening] == "{" else "]"
        items: list[BracketItem] = []
        values = []
        position = self.skip(opening + 1)
        while not self.text.startswith(closer, position):
            key, value_start = self._key(position) if closer == "}" else (len(items), position)
            value, end = self.value(value_start, depth + 1)
            items.append(BracketItem(key, position, value_start, end))
            values.append(value)
            position = self.skip(end)
            if self.text.startswith(",", position):
                position = self.skip(position + 1)
                if self.text.startswith(closer, position) and not self.json5:
                    raise self.expected("another item after the comma", position)
            elif not self.text.startswith(closer, position):
                raise self.expected(f"',' or '{closer}'", position)
        return Brackets(opening, position, items, self.gap), values

    def _key(self, start: int) -> tuple[str, int]:
        """The key, and where its value starts."""
        if self.text.startswith(('"', "'"), start):
            key, end = self.value(start, depth=0)
        elif self.json5 and (name := JSON5_NAME.match(self.text, start)):
            key, end = _unescape(name[0]), name.end()
        else:
            raise self.expected("a key" if self.json5 else "a key in double quotes", start)
        colon = self.skip(end)
        if not self.text.startswith(":", colon):
            raise self.expected("':'", colon)
        return key, self.skip(colon + 1)

    def _json5_scalar(self, start: int) -> tuple[Any, int] | None:
        if string := JSON5_STRING.match(self.text, start):
            return _unescape(string[2]), string.end()
        if number := JSON5_NUMBER.match(self.text, start):
            return int(number[0], 16) if number["hex"] else float(number[0]), number.end()
        for word, value in (("true", True), ("false", False), ("null", None)):
            if self.text.startswith(word, start):
                return value, start + len(word)
        return None


def _unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        escape = match[1]
        if escape[0] in "\r\n\u2028\u2029":
            return ""
        return chr(int(escape[1:], 16)) if len(escape) > 1 else CONTROLS.get(escape, escape)

    # The trip through UTF-16 joins escaped surrogate pairs.
    return ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
