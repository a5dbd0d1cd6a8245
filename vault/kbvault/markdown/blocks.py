"""The CommonMark blocks of a text: where its headings, prose, code and HTML are.

One pass over the lines. markdown-it-py, against which the tests compare it, takes quadratic time on some
texts and would be most of the cost of indexing.
"""

import re
from dataclasses import dataclass
from typing import Literal

MAX_NESTING = 32
LINE = re.compile(r"([^\r\n]*)(?:\r\n|\n|\r|$)")

_ATX = re.compile(r"(#{1,6})(?: |$)")
_FENCE = re.compile(r"(`{3,})(?!`)([^`]*)$|(~{3,})(.*)")
_UNDERLINE = re.compile(r"(=+|-+) *$")
_RULE = re.compile(r"([-*_])(?>(?: *\1){2,}) *$")
_ITEM = re.compile(r"([-+*]|([0-9]{1,9})[.)])( +|$)")
_SPACES = re.compile(" *")
_MARKUP_STARTS = frozenset(" \t#`~=-*_+><$0123456789")
_BLOCK_TAGS = (
    "address|article|aside|base|basefont|blockquote|body|caption|center|col|colgroup|dd|details|dialog"
    "|dir|div|dl|dt|fieldset|figcaption|figure|footer|form|frame|frameset|h[1-6]|head|header|hr|html"
    "|iframe|legend|li|link|main|menu|menuitem|nav|noframes|ol|optgroup|option|p|param|search"
    "|section|summary|table|tbody|td|tfoot|th|thead|title|tr|track|ul"
)
_RAW_TAGS = "script|pre|style|textarea"
_BLANK = re.compile(r"^ *$")
_HTML_BLOCKS = [
    (re.compile(opening, re.IGNORECASE), re.compile(closing, re.IGNORECASE))
    for opening, closing in (
        (rf"<(?:{_RAW_TAGS})(?:[ >]|$)", rf"</(?:{_RAW_TAGS})>"),
        ("<!--", "-->"),
        (r"<\?", r"\?>"),
        (r"<!\[CDATA\[", r"\]\]>"),
        ("<![a-z]", ">"),
        (rf"</?(?:{_BLOCK_TAGS})(?:[ >]|/>|$)", _BLANK.pattern),
    )
]
_LONE_TAG = re.compile(
    r"""(?:<[a-zA-Z][a-zA-Z0-9-]*+"""
    r"""(?>(?: ++[a-zA-Z_:][\w.:-]*+(?>(?: *+= *+(?:[^ "'=<>`]++|'[^']*+'|"[^"]*+"))?))*)"""
    r" *+/?>|</[a-zA-Z][a-zA-Z0-9-]*+ *+>) *$"
)
_MATH_END = re.compile(r"\$\$")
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


def scan_blocks(text: str, start: int = 0) -> list[Block]:
    scanner = _Scanner()
    for line in LINE.finditer(text, start):
        if line.end() > line.start():
            scanner.feed(line[1], line.start(), line.end())
    for block in scanner.blocks:
        if block.kind == "heading" and not block.text and text[block.start : block.end].strip("# \t\r\n>"):
            block.text = " ".join(text[block.start : block.end].split()[:-1])
    return scanner.blocks


class _Scanner:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._containers: list[int] = []
        self._open: Block | None = None
        self._closing = _BLANK  # of the open fence, HTML or math block
        self._fence = ""
        self._item_is_empty = False

    def feed(self, line: str, start: int, end: int) -> None:
        self._start, self._end = start, end
        if not self._containers and line and line[0] not in _MARKUP_STARTS and self._in("prose", None):
            self._add_prose()
            return
        line = line.expandtabs(4)
        at, matched = self._enter_containers(line)
        self._item_is_empty = False
        if matched == len(self._containers) and self._continue_verbatim(line, at):
            return
        self._start_blocks(line, at, matched)

    def _in(self, *kinds: str | None) -> bool:
        return (self._open and self._open.kind) in kinds

    def _enter_containers(self, line: str) -> tuple[int, int]:
        at = 0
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

    def _continue_verbatim(self, line: str, at: int) -> bool:
        if self._open is None or not self._in("fence", "html", "math"):
            return False
        self._open.end = self._end
        if self._open.kind == "fence":
            marks = line[at:].strip(" ")
            if _indent(line, at) < 4 and marks.startswith(self._fence) and not marks.strip(self._fence[0]):
                self._open = None
        elif self._closing.search(line[at:]):
            self._open = None
        return True

    def _start_blocks(self, line: str, at: int, matched: int) -> None:
        while True:
            indent = _indent(line, at)
            rest = line[at + indent :]
            in_prose = self._in("prose")
            continues = in_prose and matched == len(self._containers)
            if not rest or indent > 3:
                break
            if continues and self._open and _UNDERLINE.match(rest):
                self._open.kind, self._open.level = "heading", 1 if rest[0] == "=" else 2
                self._open.end, self._open = self._end, None
                return
            if _RULE.match(rest):
                self._leave(matched)
                return
            container = _container(rest, continues) if matched < MAX_NESTING else None
            if container is None:
                if self._start_leaf(rest, matched, in_prose):
                    return
                break
            self._leave(matched)
            is_quote = rest[0] == ">"
            self._containers.append(_QUOTE if is_quote else indent + container)
            self._item_is_empty = not is_quote and not rest[container:].strip(" ")
            at, matched = min(at + indent + container, len(line)), matched + 1
        if rest and in_prose:
            self._add_prose()
            return
        self._leave(matched)
        if rest and indent > 3:
            self._add("code")
        elif rest:
            self._add_prose()

    def _start_leaf(self, rest: str, matched: int, in_prose: bool) -> bool:
        if heading := _ATX.match(rest):
            self._leave(matched)
            self._add("heading", len(heading[1]), _heading_text(rest[heading.end() :]))
        elif fence := _FENCE.match(rest):
            self._leave(matched)
            self._fence = fence[1] or fence[3]
            self._open = self._add("fence", text=(fence[2] or fence[4] or "").strip())
        elif rest.rstrip(" ") == "$$" and not in_prose:
            self._leave(matched)
            self._open, self._closing = self._add("math"), _MATH_END
        elif closing := _html_closing(rest, in_prose):
            self._leave(matched)
            block = self._add("html")
            self._open, self._closing = None if closing.search(rest) else block, closing
        else:
            return False
        return True

    def _leave(self, matched: int) -> None:
        del self._containers[matched:]
        self._open = None

    def _add(self, kind: Kind, level: int = 0, text: str = "") -> Block:
        self.blocks.append(Block(kind, self._start, self._end, bool(self._containers), level, text))
        return self.blocks[-1]

    def _add_prose(self) -> None:
        if self._open is None:
            self._open = self._add("prose")
        self._open.end = self._end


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


def _html_closing(rest: str, in_prose: bool) -> re.Pattern[str] | None:
    if rest[0] != "<":
        return None
    for opening, closing in _HTML_BLOCKS:
        if opening.match(rest):
            return closing
    return _BLANK if not in_prose and _LONE_TAG.match(rest) else None
