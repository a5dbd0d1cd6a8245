"""The CommonMark blocks of a text: where its headings, prose, code and HTML are.

One pass over the lines. markdown-it-py, against which the tests compare it, takes quadratic time on some
texts and would be most of the cost of indexing. What a line does depends on its opening marks and on what
is open above it. Few such pairs occur, even in a million lines, so each is worked out once.
"""

import re
from collections.abc import Generator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_NESTING = 32
LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)")

_WORDS_LINE = r"[^\W\d_][^>$\r\n]*+(?:\r\n|\n|\r)"  # opens with a letter, and closes no HTML or math
# A line, and within it all that decides its kind. A run of empty lines, or of lines of words, counts as one.
_MARKED_LINE = re.compile(
    rf"(?P<words>(?={_WORDS_LINE}))?"
    r"(?P<line>(?P<marks>[ \t#~=*_+>0-9.)-]*+(?:(?:```|<|\$\$)[^\r\n]*+|[^\r\n]?))[^\r\n]*+)"
    r"(?:(?<![^\r\n])[\r\n]++|\r\n|\n|\r|\Z)"
    rf"(?(words)(?:{_WORDS_LINE}){{0,200}})"
)
_LONGEST_CACHED = 200
# Only a list that starts at 1, and the tags h1 to h6, tell digits apart.
_ALIKE_DIGITS = {"3": "2", "4": "2", "5": "2", "6": "2", "8": "7", "9": "7"}
_MAX_HEADING_WORDS = 1000  # after these, its white space stays as typed

_ATX = re.compile(r"(#{1,6})(?: |$)")
_FENCE = re.compile(r"(`{3,})(?!`)([^`]*)$|(~{3,})(.*)")
_UNDERLINE = re.compile(r"(=+|-+) *$")
THEMATIC_BREAK = re.compile(
    r" {0,3}(?:(?:-[ \t]*+){3}[- \t]*+|(?:\*[ \t]*+){3}[* \t]*+|(?:_[ \t]*+){3}[_ \t]*+)"
)
_ITEM = re.compile(r"([-+*]|([0-9]{1,9})[.)])( +|$)")
_SPACES = re.compile(" *")
_BLOCK_TAGS = (
    "address|article|aside|base|basefont|blockquote|body|caption|center|col|colgroup|dd|details|dialog"
    "|dir|div|dl|dt|fieldset|figcaption|figure|footer|form|frame|frameset|h[1-6]|head|header|hr|html"
    "|iframe|legend|li|link|main|menu|menuitem|nav|noframes|ol|optgroup|option|p|param|search"
    "|section|summary|table|tbody|td|tfoot|th|thead|title|tr|track|ul"
)
_RAW_TAGS = "script|pre|style|textarea"
_BLANK = r"^ *$"
_HTML_BLOCKS = [
    (re.compile(opening, re.IGNORECASE), closing)
    for opening, closing in (
        (rf"<(?:{_RAW_TAGS})(?:[ >]|$)", rf"(?i)</(?:{_RAW_TAGS})>"),
        ("<!--", "-->"),
        (r"<\?", r"\?>"),
        (r"<!\[CDATA\[", r"\]\]>"),
        ("<![a-z]", ">"),
        (rf"</?(?:{_BLOCK_TAGS})(?:[ >]|/>|$)", _BLANK),
    )
]
_LONE_TAG = re.compile(
    r"""(?:<[a-zA-Z][a-zA-Z0-9-]*+"""
    r"""(?>(?: ++[a-zA-Z_:][\w.:-]*+(?>(?: *+= *+(?:[^ "'=<>`]++|'[^']*+'|"[^"]*+"))?)){0,200})"""
    r" *+/?>|</[a-zA-Z][a-zA-Z0-9-]*+ *+>) *$"
)
_MATH_END = r"\$\$"
_QUOTE = 0  # among the open containers; a list item is the width of its indent

Kind = Literal["prose", "heading", "fence", "code", "html", "math"]


@dataclass(slots=True)
class Block:
    kind: Kind
    start: int  # whole lines, with any list or quote marks
    end: int
    nested: bool  # in a list or a quote
    level: int = 0  # of a heading
    text: str = ""  # a heading's text, or what follows a fence's opening marks


class _Context(NamedTuple):
    """What is open between two lines."""

    containers: tuple[int, ...] = ()
    kind: Kind | None = None
    closing: str = ""  # the pattern that ends an HTML or math block
    fence: tuple[str, int] = ("", 0)  # its character and length
    item_is_empty: bool = False


class _Opening(NamedTuple):
    kind: Kind
    nested: bool
    level: int
    text_column: int  # where the block's `text` starts, if it has one


_EXTENDS = "extends"
_UNDERLINES = {"=": 1, "-": 2}
_Effect = _Opening | str | None  # a line opens a block, extends or underlines the last, or is in none


def scan_blocks(text: str, start: int = 0) -> list[Block]:
    return list(iter_blocks(text, start))


def iter_blocks(text: str, start: int = 0) -> Generator[Block, int | None, None]:
    """Yield the blocks one by one, for a text that may have too many to keep.

    A caller may send the start of a later line above which nothing is open, to go on from there.
    """
    alike = text
    for digit, other in _ALIKE_DIGITS.items():
        alike = alike.replace(digit, other)
    context, block = _Context(), None
    lines = _MARKED_LINE.finditer(alike, start)
    while line := next(lines, None):
        marks = line["line" if context.closing else "marks"]
        read = _read_line if len(marks) > _LONGEST_CACHED else _read_short_line
        context, effect = read(context, marks)
        if effect is None:
            continue
        if not isinstance(effect, str):
            if block and (skip_to := (yield block)):
                context, block, lines = _Context(), None, _MARKED_LINE.finditer(alike, skip_to)
                continue
            kind, nested, level, column = effect
            block = Block(kind, line.start(), line.end(), nested, level)
            if column:
                rest = text[block.start : line.end("line")].expandtabs(4)[column:]
                block.text = _heading_text(rest) if level else rest.strip()
        elif block:
            block.end = line.end()
            if effect != _EXTENDS:
                words = text[block.start : block.end].rsplit(maxsplit=1)[0].split(maxsplit=_MAX_HEADING_WORDS)
                block.kind, block.level, block.text = "heading", _UNDERLINES[effect], " ".join(words)
    if block:
        yield block


def _read_line(context: _Context, line: str) -> tuple[_Context, _Effect]:
    reader = _LineReader(context, line.expandtabs(4))
    effect = reader.read()
    return reader.context(), effect


_read_short_line = lru_cache(maxsize=8192)(_read_line)


class _LineReader:
    def __init__(self, context: _Context, line: str) -> None:
        self._line = line
        self._containers, self._open, self._closing, self._fence, self._item_is_empty = context

    def context(self) -> _Context:
        return _Context(self._containers, self._open, self._closing, self._fence, self._item_is_empty)

    def read(self) -> _Effect:
        at, matched = self._enter_containers()
        self._item_is_empty = False
        if matched < len(self._containers) or self._open in (None, "prose"):
            return self._start_blocks(at, matched)
        if self._closes_verbatim(at):
            self._leave(matched)
        return _EXTENDS

    def _enter_containers(self) -> tuple[int, int]:
        line, at = self._line, 0
        for count, width in enumerate(self._containers):
            indent = _indent(line, at)
            if width == _QUOTE:
                if indent > 3 or not line.startswith(">", at + indent):
                    return at, count
                at += indent + 1 + line.startswith(" ", at + indent + 1)
            elif at + indent == len(line):
                if self._item_is_empty and count == len(self._containers) - 1:
                    return at, count
                at = len(line)
            elif indent >= width:
                at += width
            else:
                return at, count
        return at, len(self._containers)

    def _closes_verbatim(self, at: int) -> bool:
        if self._open != "fence":
            return re.search(self._closing, self._line[at:]) is not None
        marks, (character, length) = self._line[at:].strip(" "), self._fence
        return _indent(self._line, at) < 4 and len(marks) >= length and not marks.strip(character)

    def _start_blocks(self, at: int, matched: int) -> _Effect:
        line = self._line
        while True:
            indent = _indent(line, at)
            rest = line[at + indent :]
            in_prose = self._open == "prose"
            continues = in_prose and matched == len(self._containers)
            if not rest or indent > 3:
                break
            if continues and _UNDERLINE.match(rest):
                self._leave(matched)
                return rest[0]
            if THEMATIC_BREAK.fullmatch(rest):
                self._leave(matched)
                return None
            container = _container(rest, continues) if matched < MAX_NESTING else None
            if container is None:
                if opening := self._start_leaf(rest, matched, in_prose):
                    return opening
                break
            self._leave(matched)
            is_quote = rest[0] == ">"
            self._containers += (_QUOTE if is_quote else indent + container,)
            self._item_is_empty = not is_quote and not rest[container:].strip(" ")
            at, matched = min(at + indent + container, len(line)), matched + 1
        if rest and in_prose:
            return _EXTENDS
        self._leave(matched)
        if not rest:
            return None
        self._open = None if indent > 3 else "prose"
        return self._opening(self._open or "code")

    def _start_leaf(self, rest: str, matched: int, in_prose: bool) -> _Opening | None:
        column = len(self._line) - len(rest)
        if heading := _ATX.match(rest):
            self._leave(matched)
            return self._opening("heading", len(heading[1]), column + heading.end())
        if fence := _FENCE.match(rest):
            self._leave(matched)
            self._open, self._fence = "fence", (rest[0], len(fence[1] or fence[3]))
            return self._opening("fence", 0, column + self._fence[1])
        if rest.rstrip(" ") == "$$" and not in_prose:
            self._leave(matched)
            self._open, self._closing = "math", _MATH_END
            return self._opening("math")
        if closing := _html_closing(rest, in_prose):
            self._leave(matched)
            if not re.search(closing, rest):
                self._open, self._closing = "html", closing
            return self._opening("html")
        return None

    def _leave(self, matched: int) -> None:
        self._containers = self._containers[:matched]
        self._open, self._closing, self._fence = None, "", ("", 0)

    def _opening(self, kind: Kind, level: int = 0, text_column: int = 0) -> _Opening:
        return _Opening(kind, bool(self._containers), level, text_column)


def _indent(line: str, at: int) -> int:
    spaces = _SPACES.match(line, at)
    return spaces.end() - at if spaces else 0


def _container(rest: str, interrupts_prose: bool) -> int | None:
    """The width of the quote or list mark that opens `rest`."""
    if rest[0] == ">":
        return 1 + rest.startswith(" ", 1)
    item = _ITEM.match(rest)
    if item is None:
        return None
    is_empty = item.end() == len(rest)
    if interrupts_prose and (is_empty or int(item[2] or 1) != 1):
        return None
    return len(item[1]) + (1 if is_empty or len(item[3]) > 4 else len(item[3]))


def _heading_text(rest: str) -> str:
    text = rest.strip(" ")
    bare = text.rstrip("#")
    return bare.rstrip(" ") if not bare or bare.endswith(" ") else text


def _html_closing(rest: str, in_prose: bool) -> str | None:
    if rest[0] != "<":
        return None
    for opening, closing in _HTML_BLOCKS:
        if opening.match(rest):
            return closing
    return _BLANK if not in_prose and _LONE_TAG.match(rest) else None
