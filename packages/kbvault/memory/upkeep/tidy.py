"""Upkeep of a whole folder, on request."""

import difflib
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field

from kbvault.errors import NotANote
from kbvault.limits import LOCK_SECONDS
from kbvault.markdown.blocks import LINE
from kbvault.markdown.encoding import decode
from kbvault.markdown.note import parse_note
from kbvault.memory.rules import flags, places, properties
from kbvault.memory.rules.marks import StateMark, mark_of
from kbvault.memory.temperature import observations
from kbvault.memory.upkeep.upkeep import Rewrite, Upkeep, UpkeepPlan
from kbvault.paths import names
from kbvault.store import spool
from kbvault.store.files import ChangedMeanwhile, VaultDir
from kbvault.store.lock import vault_lock
from kbvault.store.note import load
from kbvault.store.skeleton import read_settings

_ATTEMPTS = 3


@dataclass
class TidyReport:
    changes: list[Rewrite] = field(default_factory=list)
    flags: list[tuple[str, str]] = field(default_factory=list)  # a path, and what needs judgement there
    failures: list[tuple[str, str]] = field(default_factory=list)


def tidy(vault: VaultDir, *, apply: bool, now: float | None = None) -> TidyReport:
    """Do the upkeep of a folder. Without `apply`, nothing at all is written."""
    return _Tidying(vault, apply, now or time.time()).run()


def diff_of(change: Rewrite) -> str:
    before = decode(change.before.data).text if change.before else ""
    old, new = (
        [line[1] + "\n" for line in LINE.finditer(text) if line[0]]
        for text in (before, decode(change.after).text)
    )
    source = f"a/{change.path}" if change.before else "/dev/null"
    return "".join(difflib.unified_diff(old, new, source, f"b/{change.path}", n=1))


def count_as_session(vault: VaultDir, agent: str) -> None:
    """Record this run as a session. A plain folder has no spool, and is not given one."""
    with suppress(OSError, NotANote):
        records = [
            spool.SpoolRecord(event, time.time(), spool.as_label(agent), "kb tidy")
            for event in ("start", "end")
        ]
        spool.append(vault, spool.new_session_id(), records)


class _Tidying:
    def __init__(self, vault: VaultDir, apply: bool, now: float) -> None:
        self._vault, self._apply, self._now = vault, apply, now
        self._settings = read_settings(vault)
        self._upkeep = Upkeep(vault, self._settings)
        self._known = observations.load(vault)
        self._marks: dict[str, StateMark] = {}
        self._trials: dict[str, float] = {}  # experimental profiles, with when they were modified
        self._report = TidyReport()

    def run(self) -> TidyReport:
        entries = self._vault.walk(
            enter=lambda path: names.is_visible(path) and not names.is_platform_path(path)
        )
        for path in sorted(path for path, status in entries if stat.S_ISREG(status.st_mode)):
            try:
                if names.is_note_path(path):
                    self._visit(path)
            except NotANote as error:
                self._report.flags.append((path, str(error)))
            except OSError as error:
                self._report.failures.append(
                    (path, f"Left as it was: {error.strerror}. Fix that, then run again.")
                )
        self._report.flags += [(path, flags.unused_profile(self._settings)) for path in self._unused()]
        if self._apply and self._marks:
            with vault_lock(self._vault):
                observations.keep_marks(self._vault, self._marks)
        return self._report

    def _visit(self, path: str) -> None:
        content = load(self._vault, path)
        if content is None:
            return
        note, modified = parse_note(decode(content.data).text), content.status.st_mtime
        mark = mark_of(note, modified, self._known.marks.get(path))
        if (places.is_todo(path) or places.is_project(path)) and (plan := self._carry_out(path)):
            self._report.changes += plan.changes
            note = parse_note(decode(plan.note.after).text)
            mark = mark_of(note, modified, mark)
        if mark and mark != self._known.marks.get(path):
            self._marks[path] = mark
        self._report.flags += [
            (path, flag) for flag in flags.flags_of(path, note, mark, self._settings, self._now)
        ]
        is_live_profile = places.is_profile(path) and not places.is_archived(path, note.pinned)
        if is_live_profile and properties.is_experimental(path, note):
            self._trials[path] = modified

    def _carry_out(self, path: str) -> UpkeepPlan | None:
        if not self._apply:
            return self._upkeep.plan(path, self._now)
        for _ in range(_ATTEMPTS - 1):
            with suppress(ChangedMeanwhile):
                return self._upkeep.run(path, self._now, LOCK_SECONDS)
        return self._upkeep.run(path, self._now, LOCK_SECONDS)

    def _unused(self) -> list[str]:
        if not self._trials or observations.has_keeper(self._vault):
            return [path for path in self._trials if path in self._known.unused_profiles]
        tally = observations.spooled(self._vault, self._settings.memory, int(min(self._trials.values())))
        return [path for path, modified in self._trials.items() if tally.is_unused(path, modified)]
