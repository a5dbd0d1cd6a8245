"""read_note."""

import time

from kbvault.errors import Declined
from kbvault.index import error_table
from kbvault.index.indexer import BRIEF, NONE
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.note import Note
from kbvault.markdown.ratings import Standing
from kbvault.markdown.sections import Section, find_sections, level_named, section_names
from kbvault.memory.rules import properties
from kbvault.paths import layout
from kbvault.store.authors import revision_key
from kbvault.store.git import blob_id
from kbvault.store.note import Revision
from kbvault.text.formatting import age, one_line, quoted_note, some, timestamp
from kbvault.text.normalize import label_key
from kbvault.tools.call import Answer, Call
from kbvault.tools.gaps import Span
from kbvault.tools.hits import fixed_by
from kbvault.tools.locate import find_note
from kbvault.tools.recall import fate_of
from kbvault.tools.trust import Fix, Trust

_EVERYTHING = ("all", "tout")
_OUTLINE_CHARS = 900
_FRAME_CHARS = 480  # for the lines around the text, beside the path and the outline


def read_note(call: Call, path: str, section: str, offset: int) -> Answer:
    stored, linked_heading = find_note(call, path)
    note = stored.note
    if not section and not linked_heading.startswith("^"):
        section = linked_heading
    spans = _spans(note, stored.path, section.strip())
    view = "".join(note.text[start:end] for start, end in spans)
    if offset and offset >= len(view):
        raise Declined(
            f"Nothing more: this text of {stored.path} ends at offset {len(view)}. Start again from 0."
        )

    notices = []
    if note.frontmatter.problem:
        notices.append(f"Its frontmatter is ignored: {one_line(note.frontmatter.problem)}.")
    fate, standing, fixes = _reputation(call, stored)
    notices += filter(None, (fate, str(standing), fixed_by(fixes)))
    byline = call.indexed_vault.bylines.of(revision_key(stored.path, blob_id(stored.data)))
    max_chars = call.max_chars - len(stored.path) - _FRAME_CHARS - sum(map(len, notices))
    if not section and len(view) < len(note.text):
        left_out = [part for part in note.sections if part.declares and part.level != "hot"]
        notices.append(f'Not shown (pass one as section, or "all"): {_outline(note, left_out)}')
    elif not offset and len(view) > max_chars and len(note.sections) > 1:
        inside = [part for part in note.sections if any(start <= part.start < end for start, end in spans)]
        notices.append(f"Sections: {_outline(note, inside)}")
    end = _page_end(view, offset, max_chars - (len(notices[-1]) if notices else 0))
    if end < len(view):
        notices.insert(
            0, f"Shown up to character {end:,} of {len(view):,}. For more, call again with offset={end}."
        )

    call.require_time_left()  # an answer that nobody reads must not count as seen
    version = call.session.seen.show(stored, _within(spans, offset, end))
    call.session.record("read", path=stored.path, note_version=stored.version)
    page = view[offset:end]  # marked by its own hash: the note's would pass for proof of a full read
    header = " · ".join(
        filter(None, [stored.path, f"version {version}", age(stored.status.st_mtime), str(byline)])
    )
    return Answer(
        "\n".join([header, quoted_note(page, content_hash(page.encode())), *notices]),
        {
            "path": stored.path,
            "version": version,
            "modified": timestamp(stored.status.st_mtime),
            "content": page,
            "next_offset": end if end < len(view) else None,
            "notices": notices,
            **byline._asdict(),
            "ratings": standing._asdict(),
            "fixes": [fix.path for fix in fixes],
        },
    )


def one_section(note: Note, path: str, name: str, refusal: str) -> Section:
    """Find the section that a change is meant for, by its heading or its level."""
    found = find_sections(note.sections, name) or _of_level(note, name)
    if not found:
        raise _no_such_section(note, path, name, refusal)
    if len(found) > 1:
        raise Declined(f"{refusal}: {path} has several such sections. Pass one of: {_outline(note, found)}")
    return found[0]


def _reputation(call: Call, stored: Revision) -> tuple[str, Standing, list[Fix]]:
    """What other notes say of this one, as far as the index knows now: a read does not wait for it."""
    catalog, said, now = call.indexed_vault.catalog, stored.note.frontmatter.properties, time.time()
    with call.optional_index():
        if properties.is_current(said, now):
            call.indexed_vault.refresh(BRIEF if call.is_command else NONE)
        else:
            call.refresh()  # its successor must be found
        trust, path = Trust(call.indexed_vault), stored.path
        is_issue = layout.kind_of(path) == "issues" or error_table.of_note(call.indexed_vault.database, path)
        fixes = trust.fixes_of(path) if is_issue else []
        return str(fate_of(catalog, path, said, now)), trust.standing_of(stored), fixes
    return "", Standing(), []


def _spans(note: Note, path: str, name: str) -> list[Span]:
    if not name:
        shown = [part for part in note.sections if part.level in (None, "hot")]
        if len(shown) == len(note.sections):
            return [(0, len(note.text))]
        title = shown[:1] if shown and shown[0] is note.sections[0] else []
        ordered = title + sorted(shown[len(title) :], key=lambda part: part.level != "hot")
        return [(0, note.frontmatter.end), *((part.start, part.own_end) for part in ordered)]
    if label_key(name) in _EVERYTHING and not name.startswith("#"):
        return [(0, len(note.text))]
    if found := find_sections(note.sections, name):
        # One may lie within another of the same name.
        outer = found[:1]
        for part in found[1:]:
            if part.start >= outer[-1].end:
                outer.append(part)
        return [(part.start, part.end) for part in outer]
    if _of_level(note, name):
        return [(part.start, part.own_end) for part in note.sections if part.level == level_named(name)]
    raise _no_such_section(note, path, name, "Not found")


def _of_level(note: Note, name: str) -> list[Section]:
    level = level_named(name)
    return [part for part in note.sections if part.declares and part.level == level]


def _no_such_section(note: Note, path: str, name: str, refusal: str) -> Declined:
    outline = _outline(note, note.sections)
    choices = f"It has: {outline}" if outline else "It has no headings, so leave section out."
    return Declined(f"{refusal}: {path} has no section {one_line(name)!r}. {choices}")


def _outline(note: Note, parts: list[Section]) -> str:
    names = dict(zip(map(id, note.sections), section_names(note.sections), strict=True))
    return some(
        [
            f'"{one_line(names[id(part)])}" '
            f"({f'{part.level}, ' if part.level else ''}{part.end - part.start:,} chars)"
            for part in parts
            if part.depth
        ],
        _OUTLINE_CHARS,
    )


def _page_end(text: str, start: int, max_chars: int) -> int:
    """At the end of a line, unless that would waste half the page."""
    if len(text) - start <= max_chars:
        return len(text)
    return text.rfind("\n", start + max_chars // 2, start + max_chars) + 1 or start + max_chars


def _within(spans: list[Span], low: int, high: int) -> list[Span]:
    """The parts of the note behind characters `low` to `high` of the spans laid end to end."""
    parts, passed = [], 0
    for start, end in spans:
        part = (start + max(low - passed, 0), min(end, start + high - passed))
        if part[0] < part[1]:
            parts.append(part)
        passed += end - start
    return parts
