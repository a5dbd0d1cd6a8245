"""A note as a tree of headings, bullets and lines, each with all that belongs to it. History is left out."""

import re
from dataclasses import dataclass, field
from typing import Literal

from kbvault.markdown.blocks import LINE, MAX_NESTING, THEMATIC_BREAK, Block, iter_blocks
from kbvault.markdown.note import Note
from kbvault.memory.rules import states
from kbvault.memory.rules.states import State
from kbvault.text.normalize import label_key

Kind = Literal[
    "group",  # a heading that is no task itself
    "heading",  # one that carries a mark
    "bullet",
    "line",  # a task with no bullet
    "text",
    "verbatim",  # code, HTML or a comment
]

_BLANKS = " \t\u00a0\u202f"  # French keyboards slip in no-break spaces
_BULLET = re.compile(rf"(?:[-+*•]|[0-9]{{1,9}}[.)])[{_BLANKS}]++")
_DEFINITION = re.compile(r"\[[^\]]++\]:")  # of a link or a footnote, which the whole note may use
_COMMENT_MARKS = re.compile(r"`[^`]*+`|%%|<!--|-->")
_CLOSERS = {"%%": "%%", "<!--": "-->"}
_HEADING_INDENT = -7  # plus its depth, so that a heading holds any line and any deeper heading


@dataclass(slots=True)
class Item:
    kind: Kind
    start: int
    end: int
    indent: int
    line: str  # its first, without the indent or a heading's marks
    state: State = "unmarked"
    holds_open: bool = False  # it is open, or something beneath it is
    is_entangled: bool = False  # it holds something that the rest of the note may need
    has_unclear_edge: bool = False  # it may or may not belong with the text next to it
    is_title: bool = False
    children: list["Item"] = field(default_factory=list)

    @property
    def is_heading(self) -> bool:
        return self.indent < 0

    @property
    def is_unclear(self) -> bool:
        return self.is_entangled or self.has_unclear_edge


def list_items(note: Note) -> list[Item]:
    """Return the outermost items. Nesting goes by indentation alone, which is how people type it."""
    return _Reader(note).read()


def text_of(item: Item, text: str) -> str:
    """Return an item's lines, brought to the margin."""
    lines = [line[1] for line in LINE.finditer(text, item.start, item.end) if line[0]]
    margin = "" if item.is_heading else lines[0][: len(lines[0]) - len(lines[0].lstrip(_BLANKS))]
    return "".join(line.removeprefix(margin) + "\n" for line in lines)


def _title_start(note: Note) -> int | None:
    """The first top heading is the note's title, unless top headings are used as tasks."""
    tops = [part for part in note.sections if part.depth == 1]
    are_tasks = len(tops) > 1 and all(states.state_of(part.heading) != "unmarked" for part in tops[:2])
    return tops[0].start if tops and not are_tasks else None


def _announces_more(item: Item) -> bool:
    return item.line.rstrip("*_").endswith(":") and not item.children


class _Reader:
    def __init__(self, note: Note) -> None:
        self._text = note.text
        self._title_start = _title_start(note)
        self._sections = {part.start: part for part in note.sections if part.depth}
        self._last_closers = {closer: note.text.rfind(closer) for closer in _CLOSERS.values()}
        self._outermost: list[Item] = []
        self._above: list[Item] = []  # the items that the next line may belong to
        self._read_to = note.frontmatter.end
        self._end = 0  # of the last line that was not blank
        self._follows_rule = False
        self._is_list = False  # bullets came first, so a bare task among them does not introduce them
        self._margin: int | None = None  # the indent of the section's outermost tasks
        self._closer = ""  # of the comment that is open
        self._comment_starts_line = False

    def read(self) -> list[Item]:
        blocks = iter_blocks(self._text, self._read_to)
        block = next(blocks, None)
        for line in LINE.finditer(self._text, self._read_to):
            words = line[1].strip(_BLANKS)
            if not words or line.start() < self._read_to:
                continue
            while block and block.end <= line.start():
                block = next(blocks, None)
            indent = len(line[1][: line[1].index(words)].expandtabs(4))
            item = Item("text", line.start(), line.end(), indent, words)
            self._read_line(item, block if block and block.start <= item.start else None)
            self._end = item.end
        if self._closer:
            self._entangle()
        self._close(_HEADING_INDENT)
        return self._outermost

    def _read_line(self, item: Item, block: Block | None) -> None:
        kind = block.kind if block else "prose"
        if self._closer:
            self._read_commented(item)
        elif block and kind == "heading" and not block.nested:
            self._read_heading(item, block)
        elif block and kind in ("fence", "math"):
            self._read_fence(item, block)
            return
        elif not block and THEMATIC_BREAK.fullmatch(item.line):
            self._close(item.indent)
            self._follows_rule = not self._is_in_item()
            return
        else:
            self._classify(item, kind)
            self._place(item)
        if kind != "code" or self._closer:
            self._follow_comments(item)

    def _read_heading(self, item: Item, block: Block) -> None:
        item.indent, item.end, item.line = _HEADING_INDENT + block.level, block.end, block.text
        self._close(item.indent)
        self._read_to, self._follows_rule, self._is_list = block.end, False, False
        self._margin, section = None, self._sections.get(block.start)
        if section and section.declares:
            self._entangle()
            if section.level == "archived":
                self._read_to = section.end
                return
        item.state = states.state_of(item.line)
        names_the_list = label_key(item.line).startswith(("todo", "a faire"))
        item.is_title = item.start == self._title_start and (item.state != "open" or names_the_list)
        if item.is_title or (section and section.declares):
            item.kind, item.state = "group", "unmarked"
        elif item.state == "unmarked" or states.names_a_group(item.line):
            item.kind = "group"
        else:
            item.kind = "heading"
            # A rule typed right under a task makes a heading of it.
            item.has_unclear_edge = self._text[block.start : block.end].split()[-1] == "---"
        self._add(item)

    def _read_fence(self, item: Item, block: Block) -> None:
        self._read_to = item.end = block.end
        if _BULLET.match(item.line):
            item.kind = "bullet"
            self._place(item)
            return
        item.kind = "verbatim"
        owner = next((one for one in reversed(self._above) if one.indent <= item.indent), None)
        if owner and owner.kind in ("bullet", "line") and item.start == self._end:
            item.indent = max(item.indent, owner.indent + 1)
        for closed in self._close(item.indent):
            closed.has_unclear_edge = True
        self._add(item)
        lines = self._text[block.start : block.end].strip()
        closing = lines[max(lines.rfind("\n"), lines.rfind("\r"), 0) :].strip(f"{_BLANKS}>\r\n")
        if lines == item.line or closing.strip("`~$"):
            self._entangle()

    def _read_commented(self, item: Item) -> None:
        """Nothing in a comment moves alone. One that opens in mid-line may be none, so its tasks count."""
        if self._comment_starts_line:
            is_outdented = self._is_in_item() and item.indent <= self._above[-1].indent
            if is_outdented or states.has_open_mark(item.line):
                self._entangle()
        else:
            self._entangle()
            self._classify(item, "html")
            if item.state == "open":
                item.kind = "verbatim"
                self._add(item)

    def _follow_comments(self, item: Item) -> None:
        for mark in _COMMENT_MARKS.finditer(item.line):
            if mark[0] == self._closer:
                self._closer = ""
            elif not self._closer and (closer := _CLOSERS.get(mark[0])):
                self._comment_starts_line = not mark.start()
                is_closed = self._last_closers[closer] >= item.end or item.line.find(closer, mark.end()) > 0
                if not (self._comment_starts_line or is_closed):
                    return
                self._closer = closer

    def _classify(self, item: Item, block_kind: str) -> None:
        label = item.line.lstrip(f">{_BLANKS}")
        bullet = _BULLET.match(label)
        is_comment = label.startswith(tuple(_CLOSERS))
        if is_comment or (block_kind == "code" and not self._is_in_item()):
            item.kind = "verbatim"
            return
        if not bullet and not states.may_have_sign(label):
            return
        state = states.state_of(label[bullet.end() :] if bullet else label)
        is_marked_line = not bullet and state != "unmarked" and self._is_bare_task(item, label, state)
        if label != item.line or label.startswith("|") or block_kind in ("code", "html"):
            item.state = "open" if state == "open" and (bullet or is_marked_line) else "unmarked"
        elif bullet or is_marked_line:
            item.kind, item.state = "bullet" if bullet else "line", state
        elif state == "struck":
            item.state = state

    def _is_bare_task(self, item: Item, label: str, state: State) -> bool:
        if states.is_legend(label):
            return False
        if states.starts_as_task(label):
            return True
        if state == "open":
            return states.ends_open(label)
        # Right under other text, a line that ends with ✅ may be the end of that text.
        last = self._above[-1] if self._above else None
        if last is None or last.is_heading or item.start != self._end or item.indent > last.indent:
            return state == "checkmarked"
        return state == "checkmarked" and last.kind == "line" and not states.starts_as_task(last.line)

    def _place(self, item: Item) -> None:
        is_adjacent, is_task = item.start == self._end, item.kind in ("bullet", "line")
        item.indent += self._is_introduced(item)
        for closed in self._close(item.indent):
            closed.has_unclear_edge |= not is_task and (is_adjacent or _announces_more(closed))
        if is_task and self._is_in_item() and item.indent == self._above[-1].indent + 1:
            # Barely indented, it is either a step or the next task.
            self._above[-1].has_unclear_edge |= item.state not in ("ticked", "checkmarked")
        elif not self._is_in_item():
            self._is_list = item.kind == "bullet" or (self._is_list and is_adjacent)
            if is_task and self._margin is not None and item.indent > self._margin:
                item.has_unclear_edge = True  # a step, cut off from its task by a comment or a rule
            elif is_task:
                self._margin = item.indent
        is_hidden_open = item.state != "open" and not is_task and states.has_open_mark(item.line)
        if is_hidden_open or _DEFINITION.match(item.line):
            self._entangle()
        self._add(item)

    def _is_introduced(self, item: Item) -> bool:
        """Tell whether this is a bullet typed under a bare task with no indent."""
        if item.kind != "bullet" or self._is_list:
            return False
        lines = (one for one in self._above if one.kind == "line" and one.indent == item.indent)
        return any(item.start == self._end or _announces_more(line) for line in lines)

    def _add(self, item: Item) -> None:
        if self._follows_rule:  # a footer, perhaps
            self._entangle()
            self._follows_rule = False
        (self._above[-1].children if self._above else self._outermost).append(item)
        if item.state == "open" or (item.kind == "group" and states.names_open_group(item.line)):
            item.holds_open = True
            for one in self._above:
                one.holds_open = True
        if item.kind != "verbatim" and len(self._above) < MAX_NESTING:
            self._above.append(item)

    def _close(self, indent: int) -> list[Item]:
        """End the items that cannot hold a line with this indent, and return them."""
        closed = []
        while self._above and self._above[-1].indent >= indent:
            closed.append(self._above.pop())
            closed[-1].end = self._end
        return closed

    def _is_in_item(self) -> bool:
        return bool(self._above) and not self._above[-1].is_heading

    def _entangle(self) -> None:
        for item in self._above:
            item.is_entangled = True
