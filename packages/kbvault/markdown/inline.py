"""The tags and links in a run of prose."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from kbvault.limits import MAX_PATH_BYTES
from kbvault.markdown.escaping import unescaped

_TAG_CHARACTER = (
    r"[^\s\x00-\x1f!-,.:-@\[-^`{-\x7f«»¡¿\u2000-\u200c\u200e-\u206f\u2e00-\u2e7f\u3001-\u3003\u3008-\u3011"
    r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f\ufeff\ufffd]"
)
_TAG_NAME = re.compile(rf"{_TAG_CHARACTER}+")
MAY_HOLD_TAG_OR_LINK = re.compile(rf"#{_TAG_CHARACTER}|\[\[|\][(:]")
# Each turn of a repeated group takes memory until the match ends, so every such repeat is bounded.
_TOKEN = re.compile(
    r"(?P<escape>\\[!-/:-@\[-`{-~])"
    r"|(?P<ticks>`++)"
    r"|(?P<opener><!--|\$\$)"
    r"|(?P<math>\$(?=\S)[^$`\r\n]*+(?<=\S)\$(?!\d))"
    r"|(?P<html></?[a-zA-Z][a-zA-Z0-9-]*+"
    r"""(?>(?:\s++[a-zA-Z_:][\w.:-]*+(?>(?:\s*+=\s*+(?:[^\s"'=<>`]++|'[^'<]*+'|"[^"<]*+"))?)){0,200})"""
    r"\s*+/?>)"
    r"|\[\[(?!\[)(?P<wiki>(?>(?:[^\[\]\r\n]++|\[(?!\[)|\](?!\])){1,1000}))\]\]"
    r"|(?P<open>\[)"
    r"|(?P<close>\])"
    rf"|#(?P<tag>{_TAG_CHARACTER}++)"
)
_MAY_OPEN_TOKEN = re.compile(r"[\\`<$\[\]#]")  # far quicker to look for in prose
_DESTINATION = re.compile(
    r"\(\s*+(?:<(?P<angled>[^<>\r\n]*+)>|(?P<bare>(?>(?:[^\s()\\]++|\\\S|\([^\s()]*+\)){0,1000})))"
    r"""(?>(?:\s++(?:"[^"]*+"|'[^']*+'|\([^()]*+\)))?)\s*+\)"""
)
# What follows `[label]` in the definition of a reference-style link.
_DEFINITION = re.compile(
    r":[ \t]*+(?:(?:\r\n|\n|\r)[ \t>]*+)?(?:<(?P<angled>[^<>\r\n]*+)>|(?P<bare>[^\s<\[#`]\S*+))"
    r"""(?:\s++(?:"[^"\r\n]*+"|'[^'\r\n]*+'|\([^()\r\n]*+\)))?[ \t]*+(?:\r\n|\n|\r|\Z)"""
)
_LABEL = re.compile(r"[ \t>*+\d.)-]*+\[(?!\^| *+\])[^\[\]\r\n]++\]")
_TICKS = re.compile("`+")
_CLOSERS = {"<!--": "-->", "$$": "$$"}
_EXTERNAL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_WIKI_TARGET = re.compile(r"(?>(?:[^#|\\]++|\\(?!\|)){0,1000})")
_TABLE_RULER = re.compile(r"[\r\n](?=[^|\r\n]*+\|)[ \t>|:]*+-[ \t|:-]*+(?:[\r\n]|\Z)")
_UNDERSCORE_OPENER = re.compile(r"(?<!\w)_++(?=\S)")
_LINK_TEXT_END = re.compile(r"[^\[\]]*+\]\(")
_LOOK_BACK = 40
_LONGEST_LABEL = 200
_LONGEST_TARGET = 4 * MAX_PATH_BYTES  # as written, with percent signs


class Scalar(NamedTuple):
    """The rest of a property's value, around the name of a note."""

    before: str
    after: str
    is_quoted: bool


class Link(NamedTuple):
    target: str  # as written, decoded, without its `#heading` or display text
    start: int  # of the target in the note's text
    end: int
    style: str  # "wiki", "markdown" or "angled"
    in_single_quotes: bool = False  # in the frontmatter, where an apostrophe is written twice
    scalar: Scalar | None = None  # with it, `start` and `end` are those of the whole value


def tag_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.removeprefix("#").lower())


def is_tag(name: str) -> bool:
    return _TAG_NAME.fullmatch(name) is not None and not (name.isascii() and name.isdigit())


def scan_inline(text: str, offset: int = 0) -> Iterator[str | Link | None]:
    """Yield each tag and link of one block, which starts at `offset` in its note.

    Other markup yields None, so that a caller can bound the work by counting.
    """
    return _Scanner(text, offset).scan()


class _Scanner:
    def __init__(self, text: str, offset: int) -> None:
        self._text, self._offset = text, offset
        self._at = self._brackets = self._definitions_end = 0
        self._tag_end = -1
        self._unclosed: set[str] = set()
        self._last_ticks: dict[int, int] | None = None  # by length, once a search has reached the end
        self._is_table = "|#" in text and _TABLE_RULER.search(text) is not None
        opener = _UNDERSCORE_OPENER.search(text) if "_" in text else None
        self._underscores_from = opener.start() if opener else len(text)

    def scan(self) -> Iterator[str | Link | None]:
        while opening := _MAY_OPEN_TOKEN.search(self._text, self._at):
            token = _TOKEN.match(self._text, opening.start())
            self._at = (token or opening).end()
            if token:
                yield self._take(token)

    def _take(self, token: re.Match[str]) -> str | Link | None:
        match token.lastgroup:
            case "ticks":
                self._skip_code(len(token[0]))
            case "opener" if token[0] not in self._unclosed:
                closer = self._text.find(_CLOSERS[token[0]], self._at)
                if closer >= 0:
                    self._at = closer + len(_CLOSERS[token[0]])
                else:
                    self._unclosed.add(token[0])
            case "wiki":
                target = _WIKI_TARGET.match(token["wiki"])
                return self._link(target[0] if target else "", token.start("wiki"), "wiki")
            case "open":
                self._brackets += 1
            case "close" if self._brackets:
                self._brackets -= 1
                if found := _DESTINATION.match(self._text, self._at) or self._definition():
                    return self._markdown_link(found)
            case "tag":
                return self._tag(token)
        return None

    def _skip_code(self, length: int) -> None:
        if self._last_ticks is not None and self._last_ticks.get(length, 0) < self._at:
            return
        passed = {}
        for run in _TICKS.finditer(self._text, self._at):
            if len(run[0]) == length:
                self._at = run.end()
                return
            passed[len(run[0])] = run.start()
        self._last_ticks = passed

    def _definition(self) -> re.Match[str] | None:
        if not self._text.startswith(":", self._at):
            return None
        earliest = max(0, self._at - _LONGEST_LABEL)
        line = max(self._text.rfind(ending, earliest, self._at) for ending in "\r\n") + 1
        is_label = line >= earliest and _LABEL.fullmatch(self._text, line, self._at)
        found = _DEFINITION.match(self._text, self._at) if is_label else None
        # Amid a paragraph, `[INFO]: started` is text. The name of a note is meant as a link even there.
        if found and (line == self._definitions_end or ".md" in found[0]):
            self._definitions_end = found.end()
            return found
        return None

    def _markdown_link(self, found: re.Match[str]) -> Link | None:
        self._at = found.end()
        group, style = ("bare", "markdown") if found["angled"] is None else ("angled", "angled")
        if _EXTERNAL.match(found[group]):
            return None
        return self._link(found[group].partition("#")[0], found.start(group), style)

    def _link(self, written: str, start: int, style: str) -> Link | None:
        start += self._offset + len(written) - len(written.lstrip())
        target = written = written.strip()
        if len(written) > _LONGEST_TARGET:
            return None
        if style != "wiki":
            target = unquote(unescaped(written)).strip()
        return Link(target, start, start + len(written), style) if target else None

    def _tag(self, token: re.Match[str]) -> str | None:
        if not self._may_start_tag(token):
            return None
        self._tag_end = token.end()
        name = token["tag"].rstrip("_") if self._underscores_from < token.start() else token["tag"]
        return tag_key(name) if is_tag(name) else None

    def _may_start_tag(self, token: re.Match[str]) -> bool:
        """After white space, or where Markdown starts a new run of text."""
        at = token.start()
        if at == 0 or at == self._tag_end or self._text[at - 1].isspace():
            return True
        before = self._text[max(0, at - _LOOK_BACK) : at]
        if before[-1] == "|":
            return self._is_table
        if before[-1] == "[":
            return _LINK_TEXT_END.match(self._text, token.end()) is not None
        if before[-1] == ">":
            return not before.replace("\r", "\n").rpartition("\n")[2].strip("> ")
        rest = before.rstrip("*_~=")
        return (not rest or rest[-1].isspace()) and _is_emphasis(before[len(rest) :])


def _is_emphasis(marks: str) -> bool:
    return bool(marks) and not marks.replace("~~", "").replace("==", "").strip("*_")
