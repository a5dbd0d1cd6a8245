"""What the rules on sections add to a write, and what they forbid."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kbvault.errors import Declined, VaultError
from kbvault.markdown import edits
from kbvault.markdown.blocks import scan_blocks
from kbvault.markdown.diff import line_start, shared_start
from kbvault.markdown.encoding import Splice
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import (
    LEVEL_HEADINGS,
    Section,
    find_sections,
    heading_key,
    level_named,
    level_of_heading,
)
from kbvault.memory.rules import flags, places, structure
from kbvault.memory.rules.marks import mark_of
from kbvault.memory.temperature import observations
from kbvault.store.files import VaultDir
from kbvault.store.note import Revision, Stored
from kbvault.store.settings import VaultSettings
from kbvault.text.formatting import one_line, some
from kbvault.text.i18n import day_of, phrase
from kbvault.text.normalize import label_key

_LOOSE_HEADING = "Notes"  # the same in both languages


class WriteRequest(NamedTuple):
    content: str
    mode: str
    section: str
    old_text: str
    expected_version: str


@dataclass
class NoteDraft:
    """A note as it is about to be written, and what its writer should be told."""

    revision: Revision
    read_settings: Callable[[], VaultSettings]  # most notes need none
    notices: list[str] = field(default_factory=list)
    keeps_omitted: bool = False  # whether it holds sections that the writer's text left out

    @property
    def path(self) -> str:
        return self.revision.path

    @property
    def note(self) -> Note:
        return self.revision.note

    @cached_property
    def settings(self) -> VaultSettings:
        return self.read_settings()

    def complete(self) -> None:
        """Give a new project note the sections that it lacks."""
        if places.is_project(self.path) and (
            added := structure.missing_sections(self.note, self.settings.language)
        ):
            self._splice(added)
            headings = [part.heading for part in self.note.sections if part.declares]
            self.notices.append(f"Its sections: {some(headings, 200)}. Pass one as section to write there.")

    def revise(self, stored: Stored, request: WriteRequest, saw_all: bool) -> None:
        """Apply the rules to a change of a note. Raises `Declined` if it would rewrite History.

        `saw_all` says that the writer is known to have seen all that it replaces.
        """
        is_plain_append = request.mode == "append" and not request.section
        # Text added to the end hides no heading, so the new note speaks for the old, which is left unparsed.
        sample = self.note if is_plain_append and not places.is_project(self.path) else stored.note
        if not any(part.declares for part in sample.sections):
            return
        old = stored.note
        if is_plain_append:
            self._keep_out_of_history(stored, request.content)
        if request.mode == "replace":
            self._keep_omitted(old, saw_all)
        # Read as a project too: without its last other level, the note's History is an ordinary heading.
        if not (_keeps_past(old, self.note) or _keeps_past(old, parse_note(self.note.text))):
            raise Declined(
                f"Not written: this would change the History of {self.path}, which can only be added to. "
                'Leave its text as it is, close any code fence, and add corrections with mode "append" and '
                'section "History".'
            )
        if request.mode != "append":
            self._file_state(old, request)
        self._notice_overflow(old, request)

    def observe(self, vault: VaultDir, stored: Stored | None) -> None:
        """Record the note's state and add its flags, still under the lock.

        Trouble here must not read as a failed write.
        """
        now, mark, state = time.time(), None, structure.state_section(self.note)
        if not (state or self.note.frontmatter.properties or places.is_project(self.path)):
            return
        with suppress(OSError, VaultError):
            if state and stored:
                known = observations.load(vault).marks.get(self.path)
                mark = mark_of(stored.note, stored.status.st_mtime, known)
            if mark := mark_of(self.note, now, mark):
                observations.keep_marks(vault, {self.path: mark})
            self.notices += flags.flags_of(self.path, self.note, mark, self.settings, now)

    def _splice(self, splices: list[Splice]) -> None:
        self.revision = self.revision.spliced(splices)

    def _keep_out_of_history(self, stored: Stored, content: str) -> None:
        """The end of a project note is its History, where new text would be hidden and locked."""
        old, first = stored.note, edits.opening_heading(content)
        if old.sections[-1].level != "archived" or (first and first.depth <= 2):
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
        self.revision = stored.spliced([splice])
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
            self.keeps_omitted = True
            text = "\n".join(old.text[part.start : part.end].rstrip("\r\n") + "\n" for part in kept)
            self._splice([structure.at_end(self.note.text, text)])
            self.notices.append(
                f"Kept what your text left out: {some([part.heading for part in kept], 200)}."
            )

    def _notice_overflow(self, old: Note, request: WriteRequest) -> None:
        """Text below a heading as high as its section's own is not loaded with that section."""
        name, level = request.section, level_named(request.section)
        by_level = (part for part in old.sections if part.declares and part.level == level)
        section = next(iter(find_sections(old.sections, name) or by_level), None) if name else None
        if section is None or section.level is None:
            return
        for block in scan_blocks(request.content):
            is_as_high = block.kind == "heading" and not block.nested and block.level <= section.depth
            if is_as_high and heading_key(block.text) != heading_key(section.heading):
                self.notices.append(
                    f'Your heading "{one_line(block.text)}" ends that section, so what follows is not part '
                    f"of it. To keep it inside, write it with {'#' * (section.depth + 1)}."
                )
                return

    def _file_state(self, old: Note, request: WriteRequest) -> None:
        if not places.is_project(self.path) and not structure.named_section(old, "archived"):
            return
        previous = _state_text(old)
        lines = structure.lines_of(previous)
        is_rewrite = request.mode == "replace" or _is_extended(lines, structure.lines_of(request.old_text))
        current = structure.lines_of(_state_text(self.note))
        if not is_rewrite or _is_extended(lines, current):
            return
        if _is_extended(lines, structure.lines_of(_past(self.note))[len(structure.lines_of(_past(old))) :]):
            return  # the writer has filed it
        language = self.settings.language
        title = f"{day_of(time.time())} · {phrase('Previous state', language)}"
        earlier = sum(part.heading.startswith(title) for part in self.note.sections)
        filed = structure.entry(f"{title} ({earlier + 1})" if earlier else title, previous)
        self._splice([structure.into_history(self.note, filed, language)])
        history = structure.named_section(self.note, "archived")
        self.notices.append(
            f"The previous state is filed under {one_line(history.heading) if history else 'History'}."
        )


def with_section(stored: Stored, name: str, read_settings: Callable[[], VaultSettings]) -> Revision:
    """Add one of its four sections to a project note when that is first written to."""
    level = level_of_heading(name) or level_named(name)
    if level is None or not places.is_project(stored.path):
        return stored
    note = stored.note
    if find_sections(note.sections, name) or any(part.level == level for part in note.sections):
        return stored
    added = structure.missing_sections(note, read_settings().language, level)
    return stored.spliced(added) if added else stored


def second_heading(old: Note, new: Note, *, is_append: bool) -> str | None:
    """Return a heading of `old` that has gained a twin, which would be left out of what is written to it."""
    for level in LEVEL_HEADINGS:
        named, named_after = (structure.named_sections(note, level) for note in (old, new))
        before = named + structure.qualified_sections(old, level)
        after = named_after + structure.qualified_sections(new, level)
        # There is one state, but `Architecture: storage` may well stand beside `Architecture`.
        if before and len(after) > len(before) and (level == "hot" or len(named_after) > len(named)):
            return before[0].heading
    # A state that is filed brings its sub-headings into History, where the last one may have left the same.
    compared = [part for part in new.sections if is_append or part.level != "archived" or part.declares]
    return edits.doubled_heading(old.sections, compared)


def _state_text(note: Note) -> str:
    state = structure.state_section(note)
    return note.text[state.body : edits.content_end(note.text, state)] if state else ""


def _past(note: Note) -> str:
    """Return the text of History, and of any other archived section."""
    archived = (part for part in note.sections if part.level == "archived")
    return "".join(note.text[part.body if part.declares else part.start : part.own_end] for part in archived)


def _keeps_past(old: Note, new: Note) -> bool:
    before, after = _past(old), _past(new)
    same = line_start(before, shared_start(before, after))
    return _is_extended(structure.lines_of(before[same:]), structure.lines_of(after[same:]))


def _is_extended(old: list[str], new: list[str]) -> bool:
    """Whether all the old lines are still there, in order."""
    remaining = iter(new)
    return all(line in remaining for line in old)
