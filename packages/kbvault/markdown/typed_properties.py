"""The properties that a writer gives, as lines of frontmatter that hold each value as it was typed.

Nothing is loaded and dumped, which would respell numbers. Quotes are added where YAML would lose text.
"""

import json
import re
import textwrap
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events

from kbvault.errors import BadRequest
from kbvault.limits import MAX_FRONTMATTER_CHARACTERS
from kbvault.markdown.encoding import NEWLINE
from kbvault.markdown.frontmatter import InvalidYaml, read_yaml, with_plain_spaces
from kbvault.text.formatting import one_line
from kbvault.text.normalize import name_key
from kbvault.text.yaml.tree import YamlMapping, YamlPair, first_tree

_WRAPPING = re.compile(r"\A\s*+(?:---|```\w*+)[ \t]*+\n|\n(?:---|\.\.\.|```)\s*+\Z")
_QUOTED = r""""(?>(?:[^"\\]|\\.)*)"|'(?>(?:[^']|'')*)'"""
_KEY = rf"(?:{_QUOTED}|[^\s\"'\[{{#](?>(?:(?!:\s|:$|\s#).)*)) *+:(?:\s++|$)"
_LINE = re.compile(rf"(?P<indent> *+(?>(?:- ++)*))(?P<key>{_KEY})?(?P<value>.*)")
_LINK = r"!?\[\[[^\[\]]++\]\]"
_ITEM = re.compile(rf"""\s*+({_QUOTED}|{_LINK}|[^,\[\]{{}}"'][^,\[\]{{}}]*+)\s*+(?:,|$)""")
_ITEMS = re.compile(f"(?>(?:{_ITEM.pattern})+)")
# To YAML these are a list in a list, a comment, a tag, an anchor, an alias, an error or null.
_MISREAD = re.compile(rf"{_LINK}|[!&*@`%]|~$|#\S|[^\"'\[{{|>#].*?\s#\S")
_LINKS = re.compile(rf"{_LINK}(?>(?:[\s,]*+{_LINK})+)")
_HASHTAGS = re.compile(r"#[^\s,]++(?>(?:[\s,]++#[^\s,]++)*)")
_REMARK = re.compile(r"\s*+#(?:\s|$)")
_ADVICE = "A value in quotes may hold any text."
_SPELT_NULLS = ("null", "Null", "NULL")


class Entry(NamedTuple):
    """Where a property stands in a block of YAML, less the comments and blank lines that follow it."""

    name: str  # folded
    start: int
    end: int
    is_null: bool  # spelt out


def given_lines(content: str) -> dict[str, str]:
    """Return the lines of each property, by its folded name. One that is to go has none."""
    try:
        if len(content) > MAX_FRONTMATTER_CHARACTERS:
            raise InvalidYaml(f"it is over {MAX_FRONTMATTER_CHARACTERS:,} characters")
        return dict(_given_lines(content))
    except InvalidYaml as error:
        raise BadRequest(
            f'content must be YAML properties, such as "status: done", but {error}. {_ADVICE}'
        ) from None


def entries_of(block: str) -> list[Entry]:
    pairs = _pairs(with_plain_spaces(block))
    entries = []
    for pair, (start, end) in zip(pairs, pairwise([*(one.start for one in pairs), len(block)]), strict=True):
        lines = block[start:end].splitlines(keepends=True)
        while lines and (lines[-1].isspace() or lines[-1].startswith("#")):
            end -= len(lines.pop())
        is_null = block[pair.value.start : pair.end] in _SPELT_NULLS
        entries.append(Entry(name_key(pair.key.text), start, end, is_null))
    return entries


@lru_cache(maxsize=2)  # a write asks more than once, and the YAML library is slow
def _given_lines(content: str) -> dict[str, str]:
    content = NEWLINE.sub("\n", content.removeprefix("\ufeff"))
    block = with_plain_spaces(textwrap.dedent(_WRAPPING.sub("", content))).strip("\n") + "\n"
    is_json = block.startswith("{")
    block = block if is_json else _with_quotes(block)
    properties = read_yaml(block, first_line=1)  # which also bounds its depth
    if not properties:
        raise InvalidYaml("it is empty")
    _refuse_unread_text(block)
    block = _one_to_a_line(block) if is_json else block
    lines = {one.name: "" if one.is_null else block[one.start : one.end] for one in entries_of(block)}
    if len(lines) < len(properties):
        raise InvalidYaml("two of its keys differ only by case")
    ends_document = any(getattr(event, "explicit", False) for event in _events(block))
    if ends_document or not read_yaml("".join(lines.values())).keys() <= properties.keys():
        raise InvalidYaml("it is not one property to a line")
    return lines


def _with_quotes(block: str) -> str:
    lines, margin = [], None  # what is indented beyond the margin goes on with the value above
    for line in block.split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        found = _LINE.fullmatch(line)
        if found and line.strip() and (margin is None or indent <= margin):
            key, value, margin = found["key"] or "", found["value"].rstrip(), None
            if value and (key or found["indent"].strip()):
                margin = len(found["indent"]) if key else indent
                line = line[: found.start("value")] + _protected(value, name_key(key).startswith("tags:"))
        lines.append(line)
    return "\n".join(lines)


def _protected(value: str, is_tags: bool) -> str:
    if is_tags and _HASHTAGS.fullmatch(value):
        return _json(re.split(r"[\s,]+", value))
    if _LINKS.fullmatch(value):
        return _json(re.findall(_LINK, value))
    if _MISREAD.match(value) and (not value.startswith("[[") or _is_link_and_words(value)):
        return _json(value)
    if value.startswith("[") and value.endswith("]") and _ITEMS.fullmatch(value[1:-1]):
        items = [item.rstrip() for item in _ITEM.findall(value[1:-1])]
        if any(map(_MISREAD.match, items)):
            return f"[{', '.join(_json(item) if _MISREAD.match(item) else item for item in items)}]"
    return value


def _is_link_and_words(value: str) -> bool:
    """`[[old]] # why` may well be a link and a comment."""
    return not _REMARK.match(value.partition("]]")[2])


def _json(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refuse_unread_text(block: str) -> None:
    """Raise if text after a key would be read as a comment, a tag or an anchor, and so be in no value."""
    at, is_quoted, unread = 0, False, []
    for event in _events(block):
        if getattr(event, "tag", None) or getattr(event, "anchor", None):
            unread.append(event.start_mark.index)
        if isinstance(event, events.ScalarEvent):
            unread += _comments(block, at, event.start_mark.index, is_quoted)
            at, is_quoted = max(at, event.end_mark.index), event.style in ("'", '"')
    for start in [*unread, *_comments(block, at, len(block), is_quoted)]:
        lost = one_line(block[start:].partition("\n")[0], 60)
        raise InvalidYaml(f"`{lost}` would not be part of a value")


def _comments(block: str, start: int, end: int, is_quoted: bool) -> list[int]:
    """Where each comment starts, but for a remark on a line of its own, or after a closed value."""
    places = []
    for found in re.finditer("#.*", block[start:end]):
        at = start + found.start()
        is_alone = not block[block.rfind("\n", 0, at) + 1 : at].strip()
        between = block[start:at].strip()
        is_closed = between.endswith(("]", "}")) if between else is_quoted
        if not ((is_alone or is_closed) and _REMARK.match(block, at)):
            places.append(at)
    return places


def _one_to_a_line(mapping: str) -> str:
    typed = (
        f"{mapping[pair.start : pair.key.end]}: {mapping[pair.value.start : pair.end]}"
        for pair in _pairs(mapping)
    )
    return "".join(line.replace("\n", "\n  ") + "\n" for line in typed)


def _pairs(block: str) -> list[YamlPair]:
    root = first_tree(block, _events(block))
    return root.entries if isinstance(root, YamlMapping) else []


@lru_cache(maxsize=4)
def _events(block: str) -> tuple[Any, ...]:
    return tuple(YAML(typ="base", pure=True).parse(block))
