"""Merging properties into a note's frontmatter. The lines of other properties stay as they are."""

import io
import re
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from kbvault.errors import BadRequest, Declined
from kbvault.limits import MAX_FRONTMATTER_CHARACTERS
from kbvault.markdown.encoding import Splice
from kbvault.markdown.frontmatter import InvalidYaml, parse_frontmatter, read_yaml, with_plain_spaces

_BLOCK = re.compile(r"---[ \t]*(?:\r\n|\n|\r)(.*?)(?<=[\r\n])---\s*", re.DOTALL)
_BY_HAND = 'Change it with mode "edit".'


def merge_properties(text: str, content: str) -> Splice:
    """Set each property that `content` gives as YAML, and remove each that it sets to null."""
    given, old = _given_lines(content), parse_frontmatter(text)
    if old.problem:
        raise Declined(f"Not written: the note's frontmatter cannot be read: {old.problem}. {_BY_HAND}")
    found = _BLOCK.fullmatch(text, 0, old.end)
    if found is None:
        added = "".join(given.values())
        return Splice(0, 0, f"---\n{added}---\n" if added else "")
    block, spans = found[1], _entry_spans(found[1])
    expected = {name: value for name, value in old.properties.items() if name.casefold() not in given}
    expected |= read_yaml("".join(given.values()))
    changed = [(given.pop(name), *span) for name, span in spans if name in given]
    for lines, start, end in reversed(changed):
        block = block[:start] + lines + block[end:]
    block += "".join(given.values())
    if parse_frontmatter(f"---\n{block}---\n").properties != expected:
        raise Declined(f"Not written: the note's frontmatter is not one property to a line. {_BY_HAND}")
    return Splice(*found.span(1), block)


def _given_lines(content: str) -> dict[str, str]:
    """The lines of each property, by its folded name. One that is to go has none."""
    fenced = _BLOCK.fullmatch(content.strip())
    content = with_plain_spaces(fenced[1] if fenced else content)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, MAX_FRONTMATTER_CHARACTERS
    yaml.indent(sequence=4, offset=2)
    try:
        if len(content) > MAX_FRONTMATTER_CHARACTERS:
            raise InvalidYaml(f"it is over {MAX_FRONTMATTER_CHARACTERS:,} characters")
        if not read_yaml(content):  # which also bounds its depth
            raise InvalidYaml("it is empty")
        return {str(name).casefold(): _lines(yaml, name, value) for name, value in yaml.load(content).items()}
    except (InvalidYaml, YAMLError, ValueError) as error:
        raise BadRequest(f'content must be YAML properties, such as "status: done", but {error}.') from None


def _lines(yaml: YAML, name: str, value: Any) -> str:
    match value:
        case None:
            return ""
        case [[str(target)]]:  # a link without its quotes, which Obsidian would not follow
            value = DoubleQuotedScalarString(f"[[{target}]]")
    lines = io.StringIO()
    yaml.dump({name: value}, lines)
    return lines.getvalue()


def _entry_spans(block: str) -> list[tuple[str, tuple[int, int]]]:
    """Where each property stands, less the comments and blank lines that follow it."""
    nodes, depth = [], 0
    for event in YAML(typ="base", pure=True).parse(with_plain_spaces(block)):
        if depth == 1 and isinstance(event, events.NodeEvent):
            nodes.append(event)
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
    spans = []
    for key, (start, end) in zip(
        nodes[::2], pairwise([*(key.start_mark.index for key in nodes[::2]), len(block)]), strict=True
    ):
        lines = block[start:end].splitlines(keepends=True)
        while lines and (lines[-1].isspace() or lines[-1].startswith("#")):
            end -= len(lines.pop())
        spans.append((str(getattr(key, "value", "")).casefold(), (start, end)))
    return spans
