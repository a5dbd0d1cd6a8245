"""What the rules on sections add to a write, and what they forbid."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kbvault.errors import Declined, VaultError
from kbvault.files import VaultDir
from kbvault.folding import label_key
from kbvault.markdown import edits
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.encoding import Splice, decode
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import Section, find_sections, heading_key, level_named, level_of_heading
from kbvault.memory import flags, observations, places, structure
from kbvault.memory.marks import mark_of
from kbvault.phrases import day_of, phrase
from kbvault.settings import VaultSettings
from kbvault.stored import Stored
from kbvault.wording import one_line, some

_LOOSE_HEADING = "Notes"  # the same in both languages


class Intent(NamedTuple):
    content: str
    mode: str
    section: str
    old_text: str
    saw_all: bool  # whether the writer is known to have read the whole note


@dataclass
class Draft:
    """A note as it is about to be written, and what its writer should be told."""

    path: str
    data: bytes
    read_settings: Callable[[], VaultSettings]  # most notes need none
    notices: list[str] = field(default_factory=list)
    note: Note = field(init=False)
    _old: Note | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.note = parse_note(decode(self.data).text, self.path)

    @cached_property
    def settings(self) -> VaultSettings:
        return self.read_settings()

    def complete(self) -> None:
        """For a new note."""
        if places.is_project(self.path) and (
            added := structure.missing_sections(self.note, self.settings.language)
        ):
            self._splice(added)
            headings = [part.heading for part in self.note.sections if part.declares]
            self.notices.append(f"Its sections: {some(headings, 200)}. Pass one as section to write there.")

    def revise(self, stored: Stored, intent: Intent) -> None:
        """For a change to a note. Raises `Declined` if it would rewrite History."""
        old = self._old = parse_note(stored.decoded.text, self.path)
        if not any(part.declares for part in old.sections):
            return
        if intent.mode == "append" and not intent.section:
            self._keep_out_of_history(stored, old, intent.content)
        if intent.mode == "replace":
            self._keep_omitted(old, intent.saw_all)
        past = _past(old)
        # Read as a project too: without its last other level, the note's History is an ordinary heading.
        if not (
            _is_extended(past, _past(self.note)) or _is_extended(past, _past(parse_note(self.note.text)))
        ):
            raise Declined(
                f"Not written: this would change the History of {self.path}, which can only be added to. "
                'Leave its text as it is, close any code fence, and add corrections with mode "append" and '
                'section "History".'
            )
        self._file_state(old, intent)
        self._notice_overflow(old, intent)

    def observe(self, vault: VaultDir, stored: Stored | None) -> None:
        """Once written, and still under the lock. Trouble here must not read as a failed write."""
        if (
            self.note.frontmatter.properties
            or places.is_project(self.path)
            or structure.state_section(self.note)
        ):
            with suppress(OSError, VaultError):
                self._observe(vault, stored)

    def _observe(self, vault: VaultDir, stored: Stored | None) -> None:
        now, mark = time.time(), None
        if structure.state_section(self.note):
            if stored and self._old:
                known = observations.load(vault).marks.get(self.path)
                mark = mark_of(self._old, stored.status.st_mtime, known)
            if mark := mark_of(self.note, now, mark):
                observations.keep_marks(vault, {self.path: mark})
        self.notices += flags.flags_of(self.path, self.note, mark, self.settings, now)

    def _splice(self, splices: list[Splice]) -> None:
        self.data = decode(self.data).spliced(splices)
        self.note = parse_note(decode(self.data).text, self.path)

    def _keep_out_of_history(self, stored: Stored, old: Note, content: str) -> None:
        """The end of a project note is its History, where new text would be hidden and locked."""
        first = parse_note(content.lstrip("\r\n")).sections[0]
        if old.sections[-1].level != "archived" or 0 < first.depth <= 2:
            return
        history = structure.named_section(old, "archived")
        if history is None or not places.is_project(self.path):
            self.notices.append("It went under History, which reads and searches leave out unless asked.")
            return
        live = (part for part in old.sections if part.depth == 2 and part.level != "archived")
        if loose := next(
            (part for part in live if label_key(part.heading) == label_key(_LOOSE_HEADING)), None
        ):
            splice = edits.append(old.text, content, loose)
        else:
            splice = structure.before(old.text, history, structure.entry(_LOOSE_HEADING, content, 2))
        self.data = stored.data
        self._splice([splice])
        self.notices.append(
            f'It went under "{_LOOSE_HEADING}". Pass section to add to another, such as History.'
        )

    def _keep_omitted(self, old: Note, saw_all: bool) -> None:
        """What a plain read leaves out is not dropped for being left out of the new text."""
        kept: list[Section] = []
        for part in old.sections:
            is_owed = part.level == "archived" or (part.level != "hot" and not saw_all)
            is_inside = bool(kept) and part.start < kept[-1].end
            if part.declares and is_owed and not is_inside and structure.body_of(old, part).strip():
                kept.append(part)
        present = {heading_key(part.heading) for part in self.note.sections}
        kept = [part for part in kept if heading_key(part.heading) not in present]
        if kept:
            text = "\n".join(old.text[part.start : part.end].rstrip("\r\n") + "\n" for part in kept)
            self._splice([structure.at_end(self.note.text, text)])
            self.notices.append(
                f"Kept what your text left out: {some([part.heading for part in kept], 200)}."
            )

    def _notice_overflow(self, old: Note, intent: Intent) -> None:
        """Text below a heading as high as its section's own is not loaded with that section."""
        name, level = intent.section, level_named(intent.section)
        by_level = (part for part in old.sections if part.declares and part.level == level)
        section = next(iter(find_sections(old.sections, name) or by_level), None) if name else None
        if section is None or section.level is None:
            return
        for block in scan_blocks(intent.content):
            is_as_high = block.kind == "heading" and not block.nested and block.level <= section.depth
            if is_as_high and heading_key(block.text) != heading_key(section.heading):
                self.notices.append(
                    f'Your heading "{one_line(block.text)}" ends that section, so what follows is not part '
                    f"of it. To keep it inside, write it with {'#' * (section.depth + 1)}."
                )
                return

    def _file_state(self, old: Note, intent: Intent) -> None:
        if not places.is_project(self.path) and not structure.named_section(old, "archived"):
            return
        previous = structure.body_of(old, structure.state_section(old))
        lines = structure.lines_of(previous)
        is_rewrite = intent.mode == "replace" or _is_extended(lines, structure.lines_of(intent.old_text))
        current = structure.lines_of(structure.body_of(self.note, structure.state_section(self.note)))
        if not is_rewrite or _is_extended(lines, current):
            return
        if _is_extended(lines, _past(self.note)[len(_past(old)) :]):
            return  # the writer has filed it
        language = self.settings.language
        filed = structure.entry(f"{day_of(time.time())} · {phrase('Previous state', language)}", previous)
        self._splice([structure.into_history(self.note, filed, language)])
        history = structure.named_section(self.note, "archived")
        self.notices.append(
            f"The previous state is filed under {one_line(history.heading) if history else 'History'}."
        )


def with_section(stored: Stored, name: str, read_settings: Callable[[], VaultSettings]) -> Stored:
    """A project note gets one of its four sections when that is first written to."""
    level = level_of_heading(name) or level_named(name)
    if level is None or not places.is_project(stored.path):
        return stored
    note = parse_note(stored.decoded.text)
    if find_sections(note.sections, name) or any(part.level == level for part in note.sections):
        return stored
    data = stored.decoded.spliced(structure.missing_sections(note, read_settings().language, level))
    return stored._replace(data=data, decoded=decode(data))


def _past(note: Note) -> list[str]:
    """The lines of History, and of any other archived section."""
    return [
        line
        for part in note.sections
        if part.level == "archived"
        for line in structure.lines_of(note.text[part.body if part.declares else part.start : part.own_end])
    ]


def _is_extended(old: list[str], new: list[str]) -> bool:
    """Whether all the old lines are still there, in order."""
    remaining = iter(new)
    return all(line in remaining for line in old)
