"""What upkeep cannot settle by itself, worded for whoever can."""

from kbvault.markdown.note import Note, parse_note
from kbvault.memory import lifetimes, places, properties, structure
from kbvault.memory.marks import StateMark
from kbvault.phrases import day_of
from kbvault.settings import VaultSettings
from kbvault.wording import one_line


def flags_of(path: str, note: Note, mark: StateMark | None, settings: VaultSettings, now: float) -> list[str]:
    if places.is_archived(path, note.pinned):
        return []
    found = [
        _too_long(note, settings) if places.is_project(path) else "",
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
    rest = parse_note(lifetimes.remainder(note))
    if (lines := structure.live_lines(rest)) <= limit:
        return ""
    live = (part for part in rest.sections if part.depth == 2 and part.level != "archived")
    longest = max(live, key=lambda part: part.end - part.start, default=None)
    where = f', most of all "{one_line(longest.heading, 60)}"' if longest else ""
    return (
        f"Too long: {lines:,} lines, History and finished entries aside (limit {limit}). "
        f"Shorten it{where}: mark what is over with [x] or (superseded), or move detail to a linked note."
    )


def _expiry(note: Note, now: float) -> str:
    said = note.frontmatter.properties
    if (text := properties.expiry_text(said)) and properties.end_of_day(text) is None:
        return f"expires: {one_line(text, 40)} is ignored. Write a date such as {day_of(now)}."
    if (end := properties.expired_on(said, now)) and not properties.successor_name(said):
        return f"Expired on {day_of(end)}. Renew expires, set superseded_by, or archive it."
    return ""
