"""What upkeep cannot settle by itself, worded for whoever can."""

from kbvault.markdown.note import Note, parse_note
from kbvault.memory.rules import lifetimes, places, properties, structure, tasks
from kbvault.memory.rules.items import Item, list_items
from kbvault.memory.rules.marks import StateMark
from kbvault.store.settings import VaultSettings
from kbvault.text.formatting import counted, one_line, some
from kbvault.text.i18n import day_of


def flags_of(path: str, note: Note, mark: StateMark | None, settings: VaultSettings, now: float) -> list[str]:
    if places.is_archived(path, note.pinned):
        return []
    found = [
        _too_long(note, settings) if places.is_project(path) else "",
        todo_flag(note) if places.is_todo(path) else "",
        stalled(note, mark, settings),
        _expiry(note, now),
    ]
    return list(filter(None, found))


def stalled(note: Note, mark: StateMark | None, settings: VaultSettings) -> str:
    if mark is None or (growth := mark.growth(note)) < settings.memory.stalled_growth_lines:
        return ""
    return (
        f"The note has grown by {growth:,} lines while its current state stood still. "
        "Rewrite the state if it no longer holds."
    )


def unused_profile(settings: VaultSettings) -> str:
    sessions = settings.memory.experimental_sessions
    return f"Experimental and unused for {sessions} agent sessions: a candidate for archiving."


def _too_long(note: Note, settings: VaultSettings) -> str:
    limit = settings.memory.project_max_lines
    if structure.live_lines(note) <= limit:
        return ""
    if lifetimes.is_oversized(note):
        return _oversized(note)
    note = parse_note(lifetimes.remainder(note))
    if (lines := structure.live_lines(note)) <= limit:
        return ""
    flag = (
        f"Too long: {lines:,} lines, History and finished entries aside (limit {limit}). "
        f"{_longest_part(note)} Move detail to a linked note. "
        "What you tick with [x] or strike out whole is filed under History."
    )
    candidates = tasks.perhaps_finished(list_items(note))
    return f"{flag} Perhaps over, but left in place: {_quoted(candidates)}." if candidates else flag


def _longest_part(note: Note) -> str:
    """Name the section with the most lines. A title does not count the sections beneath it."""
    lines: dict[str, int] = {}
    name, until = "", 0
    for part in note.sections:
        if part.start >= until:
            name, until = part.heading, part.end if part.depth > 1 else part.own_end
        if part.level != "archived":
            lines[name] = lines.get(name, 0) + structure.line_count(note.text[part.start : part.own_end])
    name = max(lines, key=lines.__getitem__, default="")
    where = f'"{one_line(name, 60)}"' if name else "the text before any heading"
    return f"The longest part is {where}, with {counted(lines.get(name, 0), 'line')}."


def _oversized(note: Note) -> str:
    return (
        f"Too long: {structure.live_lines(note):,} lines, and the keeper tidies no note of over "
        f"{lifetimes.MAX_ROUTINE_LINES:,}. {_longest_part(note)} Split the note, or run `kb tidy --apply`."
    )


def todo_flag(note: Note) -> str:
    """Say why done todos stay in a todo note, or return ""."""
    if lifetimes.is_oversized(note):
        return _oversized(note)
    unclear = [task.item for task in tasks.done_todos(list_items(note)) if task.item.is_unclear]
    if not unclear:
        return ""
    return (
        f"Done but not archived, because it is unclear which lines belong to it: {_quoted(unclear)}. "
        "Indent the lines that do, and give the others a bullet or a heading of their own."
    )


def _quoted(items: list[Item]) -> str:
    return some([f'"{one_line(item.line, 60)}"' for item in items], 600)


def _expiry(note: Note, now: float) -> str:
    said = note.frontmatter.properties
    if (text := properties.expiry_text(said)) and properties.end_of_day(text) is None:
        return f"expires: {one_line(text, 40)} is ignored. Write a date such as {day_of(now)}."
    if (end := properties.expired_on(said, now)) and not properties.successor_name(said):
        return f"Expired on {day_of(end)}. Renew expires, set superseded_by, or archive it."
    return ""
