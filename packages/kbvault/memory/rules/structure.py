"""The four sections of a project note, and putting text into them."""

import re

from kbvault.markdown import edits
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.encoding import NEWLINE, Splice
from kbvault.markdown.note import Note
from kbvault.markdown.sections import LEVEL_HEADINGS, Level, Section, level_of_heading
from kbvault.text.normalize import label_key

_FENCE_MARKS = re.compile(r"`{3,}|~{3,}")
_BLANK_LINE = re.compile(r"\n()[^\S\n]*(?=\n|\Z)")  # the empty group is all that `findall` keeps
_CLOSERS = ("-->", "$$", "</pre>", "?>", "]]>")
_DEEPEST = 6
_QUALIFIER = re.compile(r"(?<=[^\W\d])[*_\s]*+(?:[(\[#:,·—–|/^\d]|(?<=\s)-)")
_STATE_NAMES = tuple(f"{label_key(name)} " for name in LEVEL_HEADINGS["hot"].values())


def named_sections(note: Note, level: Level) -> list[Section]:
    """Return each `## History` for archived, and so on."""
    return [part for part in note.sections if part.depth == 2 and level_of_heading(part.heading) == level]


def named_section(note: Note, level: Level) -> Section | None:
    return next(iter(named_sections(note, level)), None)


def qualified_sections(note: Note, level: Level) -> list[Section]:
    """Return each `## Current state (3 March)` or `## Operations #ops`, which declares no level."""
    found = []
    for part in note.sections:
        if part.depth > 1 and (part.level is None or part.declares) and not level_of_heading(part.heading):
            # `Operations team` is another subject, but whatever follows `Current state` only dates it.
            is_state = level == "hot" and label_key(part.heading).startswith(_STATE_NAMES)
            if is_state or level_of_heading(_QUALIFIER.split(part.heading)[0]) == level:
                found.append(part)
    return found


def state_section(note: Note) -> Section | None:
    hot = [part for part in note.sections if part.declares and part.level == "hot"]
    return next((part for part in hot if level_of_heading(part.heading) == "hot"), hot[0] if hot else None)


def body_of(note: Note, section: Section | None) -> str:
    return note.text[section.body : section.end] if section else ""


def lines_of(text: str) -> list[str]:
    """List the lines that are not blank."""
    return [line.rstrip() for line in NEWLINE.split(text) if line.strip()]


def filled_line_count(text: str) -> int:
    """Count what `lines_of` would list, without a string in memory for each."""
    text = "\n" + text.replace("\r", "\n")
    return text.count("\n") - len(_BLANK_LINE.findall(text))


def line_count(text: str) -> int:
    endings = text.count("\n") + text.count("\r") - text.count("\r\n")
    return endings + (not text.endswith(("\n", "\r")) and bool(text))


def live_lines(note: Note) -> int:
    """Count a note's lines, History aside."""
    past = (note.text[part.start : part.own_end] for part in note.sections if part.level == "archived")
    return line_count(note.text) - sum(map(line_count, past))


def missing_sections(note: Note, language: str, only: Level | None = None) -> list[Splice]:
    """Make the splices that give a note all four sections, or `only` one, each in its place."""
    splices: list[Splice] = []
    waiting: list[str] = []
    for level, names in LEVEL_HEADINGS.items():
        present = named_section(note, level)
        if present is None and only in (None, level) and not qualified_sections(note, level):
            waiting.append(f"## {names[language]}\n")
        elif present and waiting:
            splices.append(before(note.text, present, "\n".join(waiting)))
            waiting = []
    return [*splices, at_end(note.text, "\n".join(waiting))] if waiting else splices


def into_history(note: Note, entries: str, language: str) -> Splice:
    history = named_section(note, "archived")
    if history is None:
        return at_end(note.text, f"## {LEVEL_HEADINGS['archived'][language]}\n\n{entries}")
    if history.end == len(note.text):
        return at_end(note.text, entries)
    return edits.append(note.text, "\n" + entries, history)


def entry(title: str, text: str, depth: int = 3) -> str:
    """Put text under a heading of its own, unable to end the section that it is put in."""
    text = NEWLINE.sub("\n", text).strip("\n") + "\n"
    headings = [block for block in scan_blocks(text) if block.kind == "heading" and not block.nested]
    if headings and (top := min(block.level for block in headings)) < depth:
        parts, at = [], 0
        for block in headings:
            marks = "#" * min(block.level + depth - top, _DEEPEST)
            parts += [text[at : block.start], f"{marks} {block.text}\n"]
            at = block.end
        text = "".join([*parts, text[at:]])
    return f"{'#' * depth} {title}\n\n{text}{_closer(text)}"


def before(text: str, section: Section, addition: str) -> Splice:
    return Splice(section.start, section.start, _gap(text[: section.start]) + addition + "\n")


def at_end(text: str, addition: str) -> Splice:
    """Add text at the end, after a blank line and outside any code block that was left open."""
    ending = "\n" if text and not text.endswith(("\n", "\r")) else ""
    ending += _closer(text + ending)
    return Splice(len(text), len(text), ending + _gap(text + ending) + addition)


def _gap(text: str) -> str:
    tail = NEWLINE.sub("\n", text[-4:])
    return "" if not tail or tail.endswith("\n\n") else "\n"


def _closer(text: str) -> str:
    last = scan_blocks(text + "\n\n# end\n")[-1]
    if last.kind == "heading":
        return ""
    block = text[last.start :]
    marks = _FENCE_MARKS.search(block)
    closers = (marks[0],) if marks and last.kind == "fence" else _CLOSERS
    fitting = (one for one in closers if scan_blocks(f"{block}{one}\n\n# end\n")[-1].kind == "heading")
    return next(fitting, "") + "\n"
