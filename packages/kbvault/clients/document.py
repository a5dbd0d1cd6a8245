"""A settings file being edited in memory. Each edit is read back, and refused if anything else moved."""

import json
import re
from pathlib import Path
from typing import Any

from kbvault.clients import user_files
from kbvault.clients.syntax import KeyPath, Malformed, syntax_for
from kbvault.errors import BadRequest

_GONE = object()


class SettingsFile:
    def __init__(self, path: Path, syntax: str) -> None:
        self.path = path
        self._syntax = syntax_for(syntax)
        self.stored = user_files.read(path, self._syntax.max_bytes)
        text = self._decode(self.stored or b"")
        self._bom, text = "\ufeff" * text.startswith("\ufeff"), text.removeprefix("\ufeff")
        # A file with mixed line endings is edited as it stands.
        endings = set(re.findall(r"\r\n?|\n", text))
        self._newline = endings.pop() if len(endings) == 1 else "\n"
        self._text = self._first_text = text.replace(self._newline, "\n")
        try:
            self._data = self._load(self._text)
        except Malformed as error:
            raise self.refusal(f"not valid {self._syntax.name}: {error}") from None
        if not isinstance(self._data, dict):
            raise self.refusal("the top level must hold keys and their values")

    @property
    def changed(self) -> bool:
        return self._text != self._first_text

    def save(self) -> None:
        text = self._text.replace("\n", self._newline)
        user_files.replace(self.path, self.stored, (self._bom + text).encode())

    def refusal(self, problem: str, advice: str = "Correct the file, then try again.") -> BadRequest:
        return BadRequest(f"{self.path}: {problem}. {advice}")

    def get(self, *path: str) -> Any:
        """Return the value at a path of keys, or None."""
        value = self._data
        for depth, key in enumerate(path):
            if not isinstance(value, dict):
                raise self.refusal(f"{_dotted(path[:depth])} must hold keys and their values")
            value = value.get(key)
            if value is None:
                break
        return value

    def items(self, *path: str) -> list[Any]:
        value = self.get(*path)
        if value is not None and not isinstance(value, list):
            raise self.refusal(f"{_dotted(path)} must be a list")
        return value or []

    def put(self, *path: str, value: Any) -> None:
        if self.get(*path) == value:
            return
        while len(path) > 1 and self.get(*path[:-1]) is None:
            path, value = path[:-1], {path[-1]: value}
        self._edit(path, value)

    def drop(self, *path: str) -> None:
        """Remove a key, and the parents that this leaves empty."""
        if self.get(*path) is not None:
            self._edit(path, _GONE)
            self._prune(path[:-1])

    def drop_if(self, *path: str, value: Any) -> None:
        if self.get(*path) == value:
            self.drop(*path)

    def add_item(self, *path: str, item: object) -> None:
        if self.get(*path) is None:
            self.put(*path, value=[item])
        elif item not in self.items(*path):
            self._edit((*path, len(self.items(*path))), item)

    def remove_item(self, *path: str, item: object) -> None:
        while item in self.items(*path):
            self._edit((*path, self.items(*path).index(item)), _GONE)
            self._prune(path)

    def _prune(self, path: tuple[str, ...]) -> None:
        while path and self.get(*path) in ({}, []):
            if _comment_marks(self._syntax.drop(self._text, path)) != _comment_marks(self._text):
                return
            self._edit(path, _GONE)
            path = path[:-1]

    def _edit(self, path: KeyPath, value: Any) -> None:
        try:
            if value is _GONE:
                text = self._syntax.drop(self._text, path)
            else:
                text = self._syntax.put(self._text, path, value)
            data = self._load(text)
            if not _same(data, _changed(self._data, path, value)):
                raise Malformed("other settings would change with it")
        except (Malformed, RecursionError) as error:
            by_hand = "Remove it" if value is _GONE else f"Set it to {json.dumps(value, ensure_ascii=False)}"
            raise self.refusal(f"cannot edit {_dotted(path)}: {error}", f"{by_hand} by hand.") from None
        self._text, self._data = text, data

    def _load(self, text: str) -> Any:
        try:
            data = self._syntax.load(text)
        except RecursionError:
            raise Malformed("nested too deeply") from None
        return {} if data is None else data

    def _decode(self, content: bytes) -> str:
        try:
            return content.decode()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            advice = "Save it as UTF-8 rather than UTF-16 or Windows-1252, then try again."
            raise self.refusal(f"line {line} is not UTF-8", advice) from None


def _dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def _comment_marks(text: str) -> int:
    return text.count("#") + text.count("/")


def _changed(data: Any, path: KeyPath, value: Any) -> Any:
    """A copy of the data with one value replaced, added or gone."""
    copy = data.copy()
    key = path[0]
    if len(path) > 1:
        copy[key] = _changed(data[key], path[1:], value)
    elif value is _GONE:
        del copy[key]
    elif isinstance(copy, list):
        copy.append(value)
    else:
        copy[key] = value
    return copy


def _same(first: Any, second: Any) -> bool:
    """Equality, except that NaN is the same as NaN."""
    if first == second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first != first and second != second)
