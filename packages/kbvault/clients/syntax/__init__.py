"""Edits one value in the text of a settings file, and leaves the other characters alone."""

from typing import Any, Protocol

# Keys from the top of the file; a number is a place in a list.
KeyPath = tuple[str | int, ...]

MAX_DEPTH = 100


class Malformed(ValueError):
    """The text breaks its format, or a limit."""


class Syntax(Protocol):
    name: str
    max_bytes: int

    def load(self, text: str) -> Any:
        """Return the data, or None if the text holds only blanks and comments."""

    def put(self, text: str, path: KeyPath, value: Any) -> str:
        """Add or replace a value. Its parent exists, unless the parent is an empty file."""

    def drop(self, text: str, path: KeyPath) -> str:
        """Remove a value that exists, and its key."""


def syntax_for(name: str) -> Syntax:
    """Load the one parser that is asked for: each costs seconds on an emulated machine."""
    if name == "YAML":
        from kbvault.clients.syntax.yaml_text import Yaml

        return Yaml()
    if name == "TOML":
        from kbvault.clients.syntax.toml_text import Toml

        return Toml()
    from kbvault.clients.syntax.json_text import Json

    return Json(name)
