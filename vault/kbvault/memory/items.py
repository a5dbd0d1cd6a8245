"""The list items of a note, and which of them are finished. Code and History hold none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from kbvault.folding import plain
from kbvault.markdown.blocks import LINE, MAX_NESTING, scan_blocks
from kbvault.markdown.note import Note
from kbvault.markdown.sections import Section

State = Literal["open", "done", "dropped", "plain"]

_BLANKS = " \t\u00a0\u202f"  # French keyboards slip in no-break spaces
_BULLET = re.compile(rf"(?:[-+*]|[0-9]{{1,9}}[.)])[{_BLANKS}]++|(?=✅\ufe0f?[{_BLANKS}]*+[^\s=:])")
_BOX = re.compile(r"\[(.?)\](?!\S)")
_OPEN_SIGNS = ("⬜", "☐", "🔲", "⏳", "🚧")
# At either end; a date, a remark, tags or a block id may follow.
_TICK = re.compile(
    r"^[*_]{0,3}✅|✅\ufe0f?(?>(?:\s*+(?:[0-9][0-9/.-]++|\([^()]{0,80}\)|[#^@]\S++))*)[\s.*_]*+$"
)
_STRUCK = re.compile(r"~~(?>(?:(?!~~).)+)~~(?:[\s.]*+$|\s*+(?:[(→—–]|->|- ))")
_ENDED = r"(?:done|finished|completed|superseded|obsolete|cancell?ed|fait|(?:termine|remplace|annule)e?)"
_SAID_ENDED = re.compile(
    rf"^[*_]{{0,2}}{_ENDED}[*_]{{0,2}} ?:"
    rf"|[(\[]{_ENDED}(?: (?:by |par |on |le )?[0-9][^()]{{0,20}})?[)\]](?![(\]])"
    rf"|[—–] {_ENDED}\.?$"
    r"|(?:^|[(\[]|[—–,;-] )(?:superseded|remplacee?) (?:by|par) "
)
_JUDGED_CHARACTERS = 1000


@dataclass(slots=True)
class Item:
    """With all that is indented beneath it."""

    start: int
    end: int
    indent: int
    line: str  # its first, without the indent
    state: State
    section: Section
    children: list["Item"] = field(default_factory=list)

    @property
    def holds_open(self) -> bool:
        return self.state == "open" or any(child.holds_open for child in self.children)


def state_of(label: str) -> State:
    """Of an item's text after its bullet, or of a heading."""
    if box := _BOX.match(label):
        return "done" if box[1] in ("x", "X") else "dropped" if box[1] == "-" else "open"
    if label.startswith(_OPEN_SIGNS):
        return "open"
    if len(label) > _JUDGED_CHARACTERS:
        return "done" if label.startswith("✅") else "plain"
    if _TICK.search(label):
        return "done"
    return "dropped" if _STRUCK.match(label) or _SAID_ENDED.search(plain(label)) else "plain"


def list_items(note: Note) -> list[Item]:
    """The outermost items. Nesting goes by indentation alone, which is how people type it."""
    blocks = scan_blocks(note.text, note.frontmatter.end)
    verbatim = {block.start: block.end for block in blocks if block.kind not in ("prose", "heading")}
    return [
        item
        for section in note.sections
        if section.level != "archived"
        for item in _items_of(note.text, section, verbatim)
    ]


def finished(items: list[Item], states: tuple[State, ...]) -> Iterator[Item]:
    """Those that may leave. The steps of a task that is still open stay with it."""
    for item in items:
        if item.state in states and not item.holds_open:
            yield item
        elif item.state == "plain":
            yield from finished(item.children, states)


def text_of(item: Item, text: str) -> str:
    """Brought to the margin."""
    lines = [line[1] for line in LINE.finditer(text, item.start, item.end) if line[0]]
    margin = lines[0][: len(lines[0]) - len(lines[0].lstrip(_BLANKS))]
    return "".join(line.removeprefix(margin) + "\n" for line in lines)


def _items_of(text: str, section: Section, verbatim: dict[int, int]) -> list[Item]:
    outermost: list[Item] = []
    above: list[Item] = []
    code_end = 0
    for line in LINE.finditer(text, section.body, section.own_end):
        words = line[1].lstrip(_BLANKS)
        if line.start() < code_end or not words:
            continue
        indent = len(line[1][: -len(words)].expandtabs(4))
        while above and above[-1].indent >= indent:
            above.pop()
        code_end = verbatim.get(line.start(), 0)
        if not code_end and (bullet := _BULLET.match(words)):
            state = state_of(words[bullet.end() :].rstrip())
            item = Item(line.start(), line.end(), indent, words.rstrip(), state, section)
            (above[-1].children if above else outermost).append(item)
            if len(above) < MAX_NESTING:
                above.append(item)
        for parent in above:
            parent.end = max(line.end(), code_end)
    return outermost
