"""A fleet file's text as a tree, with what people type forgiven and the rest explained."""

import re
from itertools import accumulate, islice
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError

from kbfleet.config.normalize import check_characters, explain_syntax, normalize
from kbfleet.config.problems import FileProblem, Unreadable
from kbvault.text.yaml.tree import TreeBuilder, UnfitYaml, YamlNode, YamlPair, YamlScalar

MAX_LINES = 50_000

# Between brackets, ruamel's C parser takes the `:` and `?` of a URL for syntax. It is shown stand-ins.
_INSIDE_TEXT = re.compile(
    r"""(!!\S*)|(?<=[^\s"'\[\]{},?]):(?=[^\s,\[\]{}])|(?<=[^\s\[{,])\?|(?<=[^\s\[{,:-] )\?"""
)
_HIDE, _SHOW = str.maketrans(":?", "\ufdd0\ufdd1"), str.maketrans("\ufdd0\ufdd1", ":?")


def parse_tree(text: str) -> YamlNode:
    """Parse YAML into a tree. Raises Unreadable."""
    if text.count("\n") > MAX_LINES:
        raise Unreadable(
            FileProblem(MAX_LINES + 1, f"The file passes the limit of {MAX_LINES:,} lines. Shorten it.")
        )
    check_characters(text)
    normalized = normalize(text)
    try:
        documents = list(islice(_Builder(text, normalized).documents(), 2))
    except MarkedYAMLError as error:
        raise Unreadable(*explain_syntax(error, normalized)) from None
    except UnfitYaml as error:
        raise Unreadable(FileProblem(error.line, f"{error.problem}. {error.advice}")) from None
    if len(documents) > 1:
        message = "A second YAML document starts here. Remove the `---` line."
        raise Unreadable(FileProblem(documents[1][0], message))
    return documents[0][1] if documents else YamlScalar(1, 0, 0)


class _Builder(TreeBuilder):
    max_depth = 32
    too_large_advice = "Put shared settings in `defaults` or in a role."

    def __init__(self, text: str, normalized: str) -> None:
        shown = _INSIDE_TEXT.sub(lambda sign: sign[1] or sign[0].translate(_HIDE), normalized)
        super().__init__(text, YAML(typ="base").parse(shown))
        lines = text.split("\n")
        self._line_starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
        # Normalizing only ever lengthens a line at its start.
        self._shifts = [len(new) - len(old) for old, new in zip(lines, normalized.split("\n"), strict=True)]

    def _node(self, event: Any, depth: int) -> YamlNode:
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            advice = "Put text that starts with ! in quotes."
            raise UnfitYaml(event.start_mark.line + 1, "YAML tags are not read", advice)
        return super()._node(event, depth)

    def _scalar(self, event: Any, place: YamlNode) -> YamlScalar:
        scalar = super()._scalar(event, place)
        scalar.text = scalar.text.translate(_SHOW)
        return scalar

    def _entry(self, key: YamlNode, value: YamlNode) -> YamlPair:
        if not isinstance(key, YamlScalar):
            raise UnfitYaml(key.line, "A key must be a word", "Put text that holds {{ }} in quotes.")
        return super()._entry(key, value)

    def _at(self, mark: Any) -> int:
        if mark.line >= len(self._shifts):
            return len(self._text)
        return int(self._line_starts[mark.line] + max(mark.column - self._shifts[mark.line], 0))
