"""The tags and links in a run of prose."""

import re
import unicodedata
from collections import defaultdict, deque
from typing import NamedTuple
from urllib.parse import unquote

_TAG_CHARACTER = (
    r"[^\s\x00-\x1f!-,.:-@\[-^`{-\x7f«»¡¿\u2000-\u200c\u200e-\u206f\u2e00-\u2e7f\u3001-\u3003\u3008-\u3011"
    r"\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f\ufeff\ufffd]"
)
_TAG_NAME = re.compile(rf"{_TAG_CHARACTER}+")
_TOKEN = re.compile(
    r"(?P<escape>\\[!-/:-@\[-`{-~])"
    r"|(?P<ticks>`++)"
    r"|(?P<opener><!--|\$\$)"
    r"|(?P<math>\$(?=\S)[^$`\r\n]*+(?<=\S)\$(?!\d))"
    r"|(?P<html></?[a-zA-Z][a-zA-Z0-9-]*+"
    r"""(?>(?:\s++[a-zA-Z_:][\w.:-]*+(?>(?:\s*+=\s*+(?:[^\s"'=<>`]++|'[^'<]*+'|"[^"<]*+"))?))*)\s*+/?>)"""
    r"|\[\[(?!\[)(?P<wiki>(?>(?:[^\[\]\r\n]++|\[(?!\[)|\](?!\]))+))\]\]"
    r"|(?P<open>\[)"
    r"|(?P<close>\])"
    rf"|#(?P<tag>{_TAG_CHARACTER}++)"
)
_DESTINATION = re.compile(
    r"\(\s*+(?:<(?P<angled>[^<>\r\n]*+)>|(?P<bare>(?>(?:[^\s()\\]|\\\S|\([^\s()]*+\))*)))"
    r"""(?>(?:\s++(?:"[^"]*+"|'[^']*+'|\([^()]*+\)))?)\s*+\)"""
)
_TICKS = re.compile("`+")
_CLOSERS = {"<!--": "-->", "$$": "$$"}
_EXTERNAL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:|//")
_WIKI_TARGET = re.compile(r"(?>(?:[^#|\\]++|\\(?!\|))*)")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_TABLE_RULER = re.compile(r"[\r\n](?=[^|\r\n]*+\|)[ \t>|:]*+-[ \t|:-]*+(?:[\r\n]|\Z)")
_UNDERSCORE_OPENER = re.compile(r"(?<!\w)_++(?=\S)")
_LINK_TEXT_END = re.compile(r"[^\[\]]*+\]\(")
_LOOK_BACK = 40


class Link(NamedTuple):
    target: str  # as written, decoded, without its `#heading` or display text
    start: int  # of the target in the note's text
    end: int
    style: str  # "wiki", "markdown" or "angled"
    in_single_quotes: bool = False  # in the frontmatter, where an apostrophe is written twice


def tag_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.removeprefix("#").lower())


def is_tag(name: str) -> bool:
    return _TAG_NAME.fullmatch(name) is not None and not (name.isascii() and name.isdigit())


def scan_inline(text: str, offset: int = 0) -> tuple[list[str], list[Link]]:
    """Each tag and link of one block, which starts at `offset` in its note."""
    if "#" not in text and "[" not in text:
        return [], []
    scanner = _Scanner(text, offset)
    at = 0
    while token := _TOKEN.search(text, at):
        at = scanner.take(token)
    return scanner.tags, scanner.links


class _Scanner:
    def __init__(self, text: str, offset: int) -> None:
        self.tags: list[str] = []
        self.links: list[Link] = []
        self._text, self._offset = text, offset
        self._brackets = 0
        self._tag_end = -1
        self._unclosed: set[str] = set()
        self._is_table = "|#" in text and _TABLE_RULER.search(text) is not None
        opener = _UNDERSCORE_OPENER.search(text) if "_" in text else None
        self._underscores_from = opener.start() if opener else len(text)
        self._tick_runs: dict[int, deque[int]] = defaultdict(deque)
        for run in _TICKS.finditer(text):
            self._tick_runs[len(run[0])].append(run.start())

    def take(self, token: re.Match[str]) -> int:
        """Where to read on."""
        match token.lastgroup:
            case "ticks":
                return self._after_code(token)
            case "opener" if token[0] not in self._unclosed:
                closer = self._text.find(_CLOSERS[token[0]], token.end())
                if closer >= 0:
                    return closer + len(_CLOSERS[token[0]])
                self._unclosed.add(token[0])
            case "wiki":
                target = _WIKI_TARGET.match(token["wiki"])
                self._add_link(target[0] if target else "", token.start("wiki"), "wiki")
            case "open":
                self._brackets += 1
            case "close" if self._brackets:
                self._brackets -= 1
                return self._after_destination(token.end())
            case "tag":
                self._add_tag(token)
        return token.end()

    def _after_code(self, token: re.Match[str]) -> int:
        runs = self._tick_runs[len(token[0])]
        while runs and runs[0] < token.end():
            runs.popleft()
        return runs[0] + len(token[0]) if runs else token.end()

    def _after_destination(self, at: int) -> int:
        found = _DESTINATION.match(self._text, at)
        if found is None:
            return at
        group = "bare" if found["angled"] is None else "angled"
        if not _EXTERNAL.match(found[group]):
            style = "markdown" if group == "bare" else "angled"
            self._add_link(found[group].partition("#")[0], found.start(group), style)
        return found.end()

    def _add_link(self, written: str, start: int, style: str) -> None:
        start += self._offset + len(written) - len(written.lstrip())
        written = written.strip()
        target = written if style == "wiki" else unquote(_ESCAPE.sub(r"\1", written)).strip()
        if target:
            self.links.append(Link(target, start, start + len(written), style))

    def _add_tag(self, token: re.Match[str]) -> None:
        if not self._may_start_tag(token):
            return
        self._tag_end = token.end()
        name = token["tag"].rstrip("_") if self._underscores_from < token.start() else token["tag"]
        if is_tag(name):
            self.tags.append(tag_key(name))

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
