"""A note's sections, and how readily each is loaded."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from kbvault.markdown.blocks import Block
from kbvault.text.normalize import label_key

MAX_SECTIONS = 2000  # later headings count as text of the last section
Level = Literal["hot", "warm", "cold", "archived"]

LEVEL_HEADINGS: dict[Level, dict[str, str]] = {
    "hot": {"en": "Current state", "fr": "État courant"},
    "warm": {"en": "Operations", "fr": "Opérationnel"},
    "cold": {"en": "Architecture", "fr": "Architecture"},
    "archived": {"en": "History", "fr": "Historique"},
}
LEVEL_EMOJI: dict[Level, str] = {"hot": "🔴", "warm": "🟡", "cold": "🔵", "archived": "⚫"}
_LEVEL_WORDS: dict[Level, tuple[str, ...]] = {
    "hot": ("hot", "chaud", "chaude"),
    "warm": ("warm", "tiede"),
    "cold": ("cold", "froid", "froide"),
    "archived": ("archived", "archive", "archivee"),
}
_BY_HEADING = {label_key(name): level for level, names in LEVEL_HEADINGS.items() for name in names.values()}
_BY_WORD = {word: level for level, words in _LEVEL_WORDS.items() for word in words}
_COMMENT = re.compile(r"\s*+(?:<!--(.{0,500}?)-->|%%(.{0,500}?)%%)[ \t]*+(?:\r\n|\n|\r|\Z)", re.DOTALL)
_COMMENT_LABEL = re.compile(r"[—–:,;(]| - ")
_NUMBERED = re.compile(r"(.*) \((\d{1,4})\)", re.DOTALL)


@dataclass(slots=True)
class Section:
    """Offsets are in the note's text. Text before the first heading is a section of depth 0."""

    heading: str
    depth: int
    start: int
    body: int  # after the heading, and after any comment that declares its level
    own_end: int  # at the next heading
    end: int  # at the next heading that is not beneath it
    parents: tuple[str, ...] = ()
    level: Level | None = None  # declared or inherited
    declares: bool = False


def level_named(word: str) -> Level | None:
    """Return the level that a word names: `hot` for `hot`, `CHAUD` or `🔴`."""
    by_emoji = (level for level, emoji in LEVEL_EMOJI.items() if word.strip().startswith(emoji))
    return _BY_WORD.get(label_key(word)) or next(by_emoji, None)


def level_of_heading(heading: str) -> Level | None:
    return _BY_HEADING.get(label_key(heading))


def heading_key(heading: str) -> str:
    """Return a key that is the same for `Current state` and `🔴 État courant`."""
    level = level_of_heading(heading)
    return label_key(LEVEL_HEADINGS[level]["en"] if level else heading)


def split_sections(text: str, body: int, blocks: list[Block], *, is_project: bool = True) -> list[Section]:
    """Split the text from `body` into sections, in order. Their own parts cover all of it.

    `## History` is archived in a project, and in a note where another heading declares another level.
    """
    headings = [block for block in blocks if block.kind == "heading" and not block.nested][:MAX_SECTIONS]
    sections = []
    if not headings or headings[0].start > body:
        end = headings[0].start if headings else len(text)
        sections.append(Section("", 0, body, body, end, end))
    above: list[Section] = []
    for block in headings:
        if above:
            above[-1].own_end = block.start
        while above and above[-1].depth >= block.level:
            above.pop().end = block.start
        parents = tuple(parent.heading for parent in above)
        section = Section(block.text, block.level, block.start, block.end, len(text), len(text), parents)
        sections.append(section)
        above.append(section)
    _set_levels([section for section in sections if section.depth], text, is_project)
    return sections


def _set_levels(sections: list[Section], text: str, is_project: bool) -> None:
    by_heading = [level_of_heading(section.heading) if section.depth == 2 else None for section in sections]
    by_comment = [_take_level_comment(section, text) for section in sections]
    levels = list(zip(by_heading, by_comment, strict=True))
    if not is_project and all((named or commented) in (None, "archived") for named, commented in levels):
        levels = [(None, commented) for commented in by_comment]
    above: list[Section] = []
    for section, (named, commented) in zip(sections, levels, strict=True):
        del above[len(section.parents) :]
        inherited = above[-1].level if above else None
        # A state filed under History still carries its old comment.
        section.declares = bool(named or commented) and inherited != "archived"
        section.level = (named or commented) if section.declares else inherited
        above.append(section)


def _take_level_comment(section: Section, text: str) -> Level | None:
    """Return the level that a comment under the heading declares, and start the body after that comment."""
    comment = _COMMENT.match(text, section.body)
    level = level_named(_COMMENT_LABEL.split(comment[1] or comment[2] or "")[0]) if comment else None
    if comment and level:
        section.body = comment.end()
    return level


def find_sections(sections: list[Section], name: str) -> list[Section]:
    """Find the sections that fit a heading, `Parent > Heading`, or `Heading (2)` for the second so named."""
    name = name.strip()
    headed = [section for section in sections if section.depth]
    bare = name.lstrip("#").strip()
    for wanted in (name, bare):
        if exact := [section for section in headed if section.heading == wanted]:
            return exact
    if (numbered := _NUMBERED.fullmatch(name)) and not _NUMBERED.fullmatch(numbered[1]):
        number = int(numbered[2])
        if found := find_sections(sections, numbered[1])[max(number - 1, 0) : number]:
            return found
    key = label_key(bare)
    if key and (alike := [section for section in headed if label_key(section.heading) == key]):
        return alike
    if level := level_of_heading(bare):
        return [section for section in headed if level_of_heading(section.heading) == level]
    *parents, last = (label_key(part) for part in re.split(r" > |#", bare))
    return [
        section
        for section in headed
        if parents
        and label_key(section.heading) == last
        and set(parents) <= set(map(label_key, section.parents))
    ]


def section_names(sections: list[Section]) -> list[str]:
    """Give each section a name by which `find_sections` finds it alone, or "" if it has no heading."""
    totals, met = Counter(section.heading for section in sections), Counter[str]()
    names = []
    for heading in (section.heading for section in sections):
        met[heading] += 1
        names.append(f"{heading} ({met[heading]})" if heading and totals[heading] > 1 else heading)
    return names
