"""Merging properties into a note's frontmatter. The lines of other properties stay as they are."""

import re
from typing import Any

from kbvault.errors import Declined
from kbvault.markdown.encoding import Splice
from kbvault.markdown.frontmatter import parse_frontmatter, read_yaml
from kbvault.markdown.typed_properties import entries_of, given_lines
from kbvault.text.normalize import name_key

_BLOCK = re.compile(r"---[ \t]*(?:\r\n|\n|\r)(.*?)(?<=[\r\n])---\s*", re.DOTALL)
_MAY_BE_COMMENT = re.compile(r"\s#")
_BY_HAND = 'Change it with mode "edit".'


def merge_properties(text: str, content: str) -> Splice:
    """Set each property that `content` gives as YAML, and remove each that it sets to null."""
    given, old = given_lines(content), parse_frontmatter(text)
    if old.problem:
        raise Declined(f"Not written: the note's frontmatter cannot be read: {old.problem}. {_BY_HAND}")
    found = _BLOCK.fullmatch(text, 0, old.end)
    if found is None:
        added = "".join(given.values())
        return Splice(0, 0, f"---\n{added}---\n" if added else "")
    block, new = found[1], read_yaml("".join(given.values()))
    for name, value in new.items():
        if value is None and _values(old.properties, name_key(name)):
            raise Declined(f"Not written: {name} has no value. Give one, or `{name}: null` to remove it.")
    expected = {name: value for name, value in old.properties.items() if name_key(name) not in given} | new
    changed = [(given.pop(entry.name), entry) for entry in entries_of(block) if entry.name in given]
    for lines, entry in reversed(changed):
        block = block[: entry.start] + lines + block[entry.end :]
    block += "".join(given.values())
    if parse_frontmatter(f"---\n{block}---\n").properties != expected:
        raise Declined(f"Not written: the note's frontmatter is not one property to a line. {_BY_HAND}")
    return Splice(*found.span(1), block)


def overwritten(text: str, content: str) -> list[tuple[int, int]]:
    """Say where the properties stand that would lose a value, or perhaps a comment, in that merge."""
    merge_properties(text, content)  # what cannot be merged is refused for that
    given, old = given_lines(content), parse_frontmatter(text)
    found = _BLOCK.fullmatch(text, 0, old.end)
    if found is None:
        return []
    new = read_yaml("".join(given.values()))
    return [
        (found.start(1) + entry.start, found.start(1) + entry.end)
        for entry in entries_of(found[1])
        if entry.name in given
        and (
            not _values(old.properties, entry.name) <= _values(new, entry.name)
            or _MAY_BE_COMMENT.search(found[1], entry.start, entry.end)
        )
    ]


def _values(properties: dict[str, Any], key: str) -> set[str]:
    """A mapping counts as one value, so that no key of it goes unnoticed."""
    values = [value for name, value in properties.items() if name_key(name) == key]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return {repr(item) for item in items if item is not None}
