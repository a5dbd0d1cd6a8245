"""resume_project."""

import json
import time
from typing import Any, NamedTuple

from kbvault.errors import BadRequest, Declined
from kbvault.index.catalog import NoteInfo, NoteSummary, Scope
from kbvault.limits import MAX_RESULT_CHARACTERS
from kbvault.markdown.encoding import NEWLINE, content_hash
from kbvault.markdown.note import Note, parse_note
from kbvault.markdown.sections import Section, level_of_heading, section_names
from kbvault.memory.rules import flags, places, structure, tasks
from kbvault.memory.rules.items import list_items
from kbvault.memory.rules.marks import StateMark, mark_of
from kbvault.memory.rules.properties import DAY, skill_description
from kbvault.memory.temperature import observations
from kbvault.paths import layout, names
from kbvault.store.files import VaultDir
from kbvault.store.note import Stored, load
from kbvault.text.formatting import age, counted, fitting, one_line, quoted_note, some
from kbvault.text.normalize import label_key
from kbvault.tools import locate, recall, scope_notes
from kbvault.tools.call import Answer, Call
from kbvault.tools.gaps import Span

_MOST_CHANGES, _MOST_OFFERS = 8, 5
_FEW_TODOS, _TODO_WIDTH = 30, 200
_BUSY_CHANGES = 10  # related notes changed since, past which a state looks out of date
_FRAME_CHARS = 300
_PART_FRAME_CHARS = 40
_NOTHING = "None."


class Part(NamedTuple):
    title: str
    text: str
    more: str  # how to get what does not fit
    weight: int = 1
    if_empty: str = _NOTHING


def resume_project(call: Call, project: str, scope: str) -> Answer:
    call.refresh()
    now, scope = time.time(), scope.strip()
    with call.indexed_vault.open() as vault:
        stored = _project(call, vault, project)
        todo = _namesake(call, vault, "todo", names.note_name(stored.path))
        known = observations.load(vault)
    path, note = stored.path, parse_note(stored.decoded.text)
    mark = mark_of(note, stored.status.st_mtime, known.marks.get(path))
    written = mark.written if mark else stored.status.st_mtime
    state, operations = _state(note), _of_level(note, "warm")
    todos = _open_lines(todo) if todo else []
    related = scope_notes.related_notes(call.indexed_vault.catalog, path, todo.path if todo else "")
    changed = _changed_since(related, written)
    offers = _offers(call, path, related, scope, now)
    other_sections = _other_sections(note, [*state, *operations])
    listed = some([f'"{heading}"' for heading in other_sections], 400)

    more_todos = f"read_note {todo.path}" if todo else ""
    parts = [
        Part(f"Current state (written {age(written)})", _text(note, state), "read_note", 4),
        Part(
            "Operations",
            _text(note, operations),
            'read_note, section "warm"',
            2,
            "None under that heading: see the other sections." if other_sections else _NOTHING,
        ),
        Part(f"Open todos ({todo.path})" if todo else "Open todos", "\n".join(todos), more_todos, 2),
        Part(
            "Changed since the state was written",
            _changes_text(call, changed, written),
            "list_notes",
            if_empty=_NOTHING if call.freshness.complete else "Not known yet.",
        ),
        *([Part("Other sections (pass one to read_note)", listed, "read_note")] if listed else []),
        *(
            _offered(title, summaries, known.unused_profiles)
            for title, summaries in offers.values()
            if summaries
        ),
    ]
    warnings = _warnings(call, path, note, mark, len(changed), now)
    if todo and (flag := flags.todo_flag(todo.note)):
        warnings.append(f"Warning: {todo.path}: {flag}")
    closing = _closing(call, scope, any(summaries for _, summaries in offers.values()))
    max_chars = (
        min(call.max_chars, MAX_RESULT_CHARACTERS)
        - _FRAME_CHARS
        - len(path)
        - len(closing)
        - sum(map(len, warnings))
    )
    shown = _shared_out(parts, max_chars)
    body = "\n\n".join(_rendered(part, text) for part, text in zip(parts, shown, strict=True))

    version = call.session.seen.show_lines(stored, [*state, *operations], "\n".join(shown[:2]))
    if todo:
        call.session.seen.show_lines(todo, [(0, len(todo.decoded.text))], shown[2])
    call.session.record("read", path=path, note_version=stored.version)
    lines = [
        f"{path} · version {version}",
        *warnings,
        quoted_note(body, content_hash(body.encode())),
        closing,
    ]
    data: dict[str, Any] = {
        "path": path,
        "version": version,
        "state": shown[0],
        "operations": shown[1],
        "todos": [line.strip() for line in todos],
        "changed": [other for other, _ in changed[:_MOST_CHANGES]],
        **{key: [summary.path for summary in summaries] for key, (_, summaries) in offers.items()},
        "other_sections": other_sections,
        "warnings": warnings,
        "needs_scope": not scope,
    }
    return Answer("\n".join(filter(None, lines)), data)


def _project(call: Call, vault: VaultDir, typed: str) -> Stored:
    name = locate.typed_path(call, typed.strip().removeprefix("[[").removesuffix("]]"))
    path = names.with_note_suffix(name)
    if not name:
        raise BadRequest(f"project is empty. {_choices(call)}")
    exact = call.indexed_vault.catalog.same_place(path if "/" in path else f"projects/{path}")
    found = load(vault, exact[0]) if exact else _namesake(call, vault, "projects", names.note_name(path))
    if found is None and not call.freshness.complete:
        found = load(vault, path) if "/" in path else None
        if found is None:
            raise Declined(f"{locate.not_yet(name)} Ask again, or give its file's name.")
    if found is None:
        raise Declined(f"Not found: there is no project {one_line(name, 100)!r}. {_choices(call)}")
    return found


def _choices(call: Call) -> str:
    notes = call.indexed_vault.catalog.notes(Scope("projects"), limit=30)
    projects = [names.note_name(note.path) for note in notes if places.is_project(note.path)]
    return (f"Projects: {some(projects)}. " if projects else "") + "write_note projects/NAME.md starts one."


def _namesake(call: Call, vault: VaultDir, kind: str, name: str) -> Stored | None:
    """The note of that folder with this name, whatever the case, accents or emoji; or with this title."""
    paths = call.indexed_vault.catalog.same_place(f"{kind}/{name}.md")
    if not paths and not call.freshness.complete:
        paths = _on_disk(vault, kind, name)
    if not paths and (key := label_key(name)):
        notes = call.indexed_vault.catalog.notes(Scope(kind, include_archived=True))
        ranked = [
            (archived, label_key(names.note_name(path)) != key, path)
            for path, title, archived in ((note.path, note.title, note.archived) for note in notes)
            if key in (label_key(names.note_name(path)), label_key(title))
            and (kind == "projects" or not archived)
        ]
        paths = [path for *_, path in sorted(ranked)]
    return load(vault, paths[0]) if paths else None


def _on_disk(vault: VaultDir, kind: str, name: str) -> list[str]:
    """The same by file name alone, for an index that has not reached the note yet."""
    folders = (top for top in vault.names() if names.is_visible(top) and layout.folder_kind(top) == kind)
    paths = (path for top in folders for path, _ in vault.entries(top) if names.is_note_path(path))
    key = label_key(name)
    found = (path for path in paths if key and label_key(names.note_name(path)) == key)
    return sorted(found, key=lambda path: (names.note_name(path) != name, path))


def _of_level(note: Note, level: str | None) -> list[Span]:
    """Never Architecture or History, at whatever depth they stand."""
    parts = [part for part in note.sections if part.level == level and not _is_withheld(part)]
    is_own = [part.declares and level_of_heading(part.heading) == level for part in parts]
    return [(part.body if own else part.start, part.own_end) for part, own in zip(parts, is_own, strict=True)]


def _is_withheld(part: Section) -> bool:
    headings = (*part.parents[1:], part.heading) if part.declares else (*part.parents, part.heading)
    return any(level_of_heading(heading) in ("cold", "archived") for heading in headings)


def _state(note: Note) -> list[Span]:
    """A free-form note's unmarked text stands in for the state that it lacks."""
    spans = _of_level(note, "hot")
    return spans if _text(note, spans) else _of_level(note, None)


def _other_sections(note: Note, shown: list[Span]) -> list[str]:
    """The headings with no level, whose text may be the operations under another name."""
    starts = {start for start, _ in shown}
    return [
        name
        for part, name in zip(note.sections, section_names(note.sections), strict=True)
        if part.depth and part.level is None and part.start not in starts
        if note.text[part.body : part.own_end].strip()
    ]


def _text(note: Note, spans: list[Span]) -> str:
    return NEWLINE.sub("\n", "".join(note.text[start:end] for start, end in spans)).strip()


def _open_lines(todo: Stored) -> list[str]:
    """Long lines are cut shorter in a long list, so that more of the todos fit."""
    found = tasks.open_todos(list_items(todo.note))
    width = _TODO_WIDTH if len(found) <= _FEW_TODOS else _TODO_WIDTH // 2
    return ["  " * depth + one_line(item.line, width) for depth, item in found]


def _listed(lines: list[str], most: int) -> str:
    return "\n".join(lines[:most] + ([f"… and {len(lines) - most:,} more"] if len(lines) > most else []))


def _changed_since(related: list[NoteInfo], written: float) -> list[tuple[str, float]]:
    changed = [(note.path, note.modified) for note in related if note.modified > written]
    return sorted(changed, key=lambda pair: (-pair[1], pair[0]))


def _changes_text(call: Call, related: list[tuple[str, float]], written: float) -> str:
    """Agents often forget to link, so the latest of the other notes are named too."""
    known = dict(related)
    others = [
        note.path
        for note in call.indexed_vault.catalog.notes(Scope(), limit=_BUSY_CHANGES * 3)
        if note.modified > written and note.path not in known and scope_notes.is_free_form(note.path)
    ]
    lines = [f"- {path} ({age(modified)})" for path, modified in related]
    elsewhere = f"Latest elsewhere: {some(others[:_MOST_OFFERS], 300)}" if others else ""
    return f"{_listed(lines, _MOST_CHANGES)}\n{elsewhere}".strip()


def _offers(
    call: Call, path: str, related: list[NoteInfo], scope: str, now: float
) -> dict[str, tuple[str, list[NoteSummary]]]:
    catalog = call.indexed_vault.catalog
    skills = recall.touching(catalog, recall.skills_of(catalog), scope, now)[:_MOST_OFFERS] if scope else []
    hot = [
        summary
        for summary in recall.touching(catalog, recall.hot_notes(call.indexed_vault), scope, now)
        if summary.path != path
    ]
    notes = [
        summary for summary in hot if not places.is_profile(summary.path) and not places.is_todo(summary.path)
    ]
    profiles = [summary for summary in hot if places.is_profile(summary.path)]
    title = "Agent profiles for this scope"
    if scope and not profiles:
        profiles = recall.touching(catalog, recall.profiles_of(catalog), scope, now)
        title += " (stable: on request)"
    notes = notes[:_MOST_OFFERS]
    named = {summary.path for summary in (*notes, *skills)}
    own, others = scope_notes.for_scope(call, path, related, scope, now) if scope else ([], [])
    # Notes that nothing ties to the project may be another's, so they come only for want of better.
    quiet = [summary for summary in own or ([] if named else others) if summary.path not in named]
    return {
        "hot_notes": ("Hot notes for this scope", notes),
        "notes": ("Notes for this scope", quiet[:_MOST_OFFERS]),
        "skills": ("Skills for this scope", [skill for skill in skills if skill not in notes]),
        "profiles": (title, profiles[:_MOST_OFFERS]),
    }


def _offered(title: str, summaries: list[NoteSummary], unused: list[str]) -> Part:
    lines = []
    for summary in summaries:
        line = f"- {summary.path}"
        if label_key(summary.title) not in ("", label_key(names.note_name(summary.path))):
            line += f" — {one_line(summary.title, 80)}"
        if description := skill_description(summary.path, json.loads(summary.properties)):
            line += f": {one_line(description, 150)}"
        if summary.path in unused:
            line += " (unused: a candidate for archiving)"
        lines.append(line)
    return Part(title, "\n".join(lines), "search_notes")


def _warnings(
    call: Call, path: str, note: Note, mark: StateMark | None, changes: int, now: float
) -> list[str]:
    settings = call.indexed_vault.settings()
    warnings = [str(recall.fate_of(call.indexed_vault.catalog, path, note.frontmatter.properties, now))]
    if places.is_archived(path, note.pinned):
        warnings.append("This project is archived.")
    if mark is None or not structure.body_of(note, structure.state_section(note)).strip():
        warnings.append("It has no current state yet: write one under `## Current state`.")
    else:
        said = []
        if (days := (now - mark.written) / DAY) > settings.memory.stale_state_days:
            said.append(f"it is {counted(int(days), 'day')} old")
        if flags.stalled(note, mark, settings):
            said.append(f"the note has grown by {mark.growth(note):,} lines since")
        if changes >= _BUSY_CHANGES:
            said.append(f"{changes:,} related notes have changed since")
        if said:
            warnings.append(
                f"The current state looks out of date: {'; '.join(said)}. Check it, then rewrite it."
            )
    return [f"Warning: {warning}" for warning in warnings if warning]


def _closing(call: Call, scope: str, has_offers: bool) -> str:
    if not scope:
        return (
            'What is the scope of this session? Call again with scope, such as "deployment", to get the '
            "notes and agent profiles for it."
        )
    if has_offers or not call.freshness.complete:
        return ""
    return "No note or agent profile fits this scope; search_notes may find one by other words."


def _shared_out(parts: list[Part], max_chars: int) -> list[str]:
    """The text of each part as far as it fits. What short parts leave goes to the long ones."""
    max_chars -= sum(len(part.title + part.more + part.if_empty) + _PART_FRAME_CHARS for part in parts)
    shown, weight = [""] * len(parts), sum(part.weight for part in parts)
    for number, part in sorted(enumerate(parts), key=lambda pair: len(pair[1].text) / pair[1].weight):
        share = max(max_chars, 0) * part.weight // weight
        lines = "\n".join(fitting(part.text.split("\n"), share + 1))
        shown[number] = lines if len(lines) >= share // 2 else part.text[:share]
        max_chars, weight = max_chars - len(shown[number]), weight - part.weight
    return shown


def _rendered(part: Part, shown: str) -> str:
    rest = part.text[len(shown) :].strip()
    cut = f"\n… {counted(structure.line_count(rest), 'more line')}: {part.more}" if rest else ""
    return f"## {part.title}\n{shown or part.if_empty}{cut}"
