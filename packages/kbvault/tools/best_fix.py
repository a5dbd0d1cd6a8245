"""The one fix that an answer offers."""

from contextlib import suppress
from typing import NamedTuple

from kbvault.errors import VaultError
from kbvault.index import error_table
from kbvault.index.catalog import OPENING_CHARACTERS
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.own_cure import own_cure
from kbvault.markdown.property_links import FIXES, named_notes
from kbvault.paths import layout
from kbvault.search.known_errors import Holder
from kbvault.store.note import load
from kbvault.text.formatting import quoted_note
from kbvault.text.likeness import compare
from kbvault.tools.call import Call
from kbvault.tools.hits import Hit, applicability
from kbvault.tools.trust import Fix, Trust

_FOLDERS_OF_CURES = ("fixes", "lessons-learned", "skills")
_MOST_COMPARED = 10  # errors of one note


class OfferedFix(NamedTuple):
    fix: Fix
    text: str  # empty if it is too long to quote

    def as_data(self) -> dict[str, str]:
        return {"path": self.fix.path, "content": self.text, "applies_to": self.fix.applies_to}

    def as_text(self) -> str:
        fix = self.fix
        heading = [
            f"Best fix, {fix.path} (afterwards, call rate_note).",
            applicability(fix.applies_to),
            "It is archived." * fix.is_archived,
            str(fix.standing),
            "" if self.text else "It is long: open it with read_note.",
        ]
        quoted = f"\n{quoted_note(self.text, content_hash(self.text.encode()))}" if self.text else ""
        return " ".join(filter(None, heading)) + quoted


def for_error(
    call: Call, trust: Trust, holders: list[Holder], fixes: dict[str, list[Fix]]
) -> OfferedFix | None:
    """Choose among the `fixes` of all the notes that show an error, and those notes' own cures."""
    database, same = call.indexed_vault.database, {holder.path for holder in holders}
    cures = {holder.path: _cure_in(call, holder) for holder in holders}
    candidates: list[Fix] = []
    for holder in holders:
        itself = trust.as_fix(holder.path)
        own = [itself] if itself and cures[holder.path] else []
        if itself and (successor := trust.as_fix(itself.fate.superseded_by)):
            own += trust.fixes_of(successor.path) if _is_issue(successor.path) else [successor]
        linked = [
            fix for fix in fixes[holder.path] if fix.path in same or not _is_for_another(call, fix, holder)
        ]
        candidates += [*linked, *own] if _is_issue(holder.path) else [*own, *linked]
    usable = [fix for fix in candidates if fix.warning in ("", "archived")]
    if not usable:
        return None

    def rank(fix: Fix) -> tuple[bool, bool, int]:
        shows_another = fix.path not in same and bool(error_table.shown_by(database, fix.path))
        # Within one note's fixes, the order is already that of trust.
        is_runner_up = any(fix in linked[1:] and not linked[0].warning for linked in fixes.values())
        return fix.is_archived, shows_another, 1 if is_runner_up else -fix.standing.margin

    best = min(usable, key=rank)
    return OfferedFix(best, cures.get(best.path) or _short_text(call, best.path))


def for_hit(call: Call, trust: Trust, hit: Hit) -> OfferedFix | None:
    """Offer the best fix of a note that is close by its words, or the note itself if it is a fix."""
    path = hit.passage.note.path
    candidates = [*hit.fixes, trust.as_fix(path) if is_fix(call, path) else None]
    fix = next((fix for fix in candidates if fix and not fix.warning), None)
    return OfferedFix(fix, _short_text(call, fix.path)) if fix else None


def is_fix(call: Call, path: str) -> bool:
    said = call.indexed_vault.catalog.properties(path)
    return layout.kind_of(path) == "fixes" or bool(named_notes(said, FIXES))


def _is_for_another(call: Call, fix: Fix, holder: Holder) -> bool:
    """Whether a fix of a note with several errors shows one of the others."""
    database = call.indexed_vault.database
    others = [one for one in error_table.shown_by(database, holder.path) if one != holder.stored.error]
    return any(
        (likeness := compare(shown.output, other.output)) and likeness.is_same
        for shown in error_table.shown_by(database, fix.path)[:_MOST_COMPARED]
        for other in others[:_MOST_COMPARED]
    )


def _is_issue(path: str) -> bool:
    return layout.kind_of(path) == "issues"


def _short_text(call: Call, path: str) -> str:
    text = call.indexed_vault.catalog.live_text(path)
    return text.strip() if len(text) < OPENING_CHARACTERS else ""


def _cure_in(call: Call, holder: Holder) -> str:
    indexed_vault, path = call.indexed_vault, holder.path
    with suppress(OSError, VaultError), indexed_vault.open() as vault:
        stored, indexed = load(vault, path), indexed_vault.catalog.note(path)
        if stored and indexed and stored.version == indexed.version:
            errors = error_table.shown_by(indexed_vault.database, path)
            is_a_cure = layout.kind_of(path) in _FOLDERS_OF_CURES or is_fix(call, path)
            return own_cure(stored.note, holder.stored.error, errors, is_a_cure=is_a_cure)
    return ""
