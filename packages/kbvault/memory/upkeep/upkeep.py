"""Planning and carrying out the upkeep of one note. The keeper and `kb tidy` share it."""

import errno
import os
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple
from urllib.parse import quote

from kbvault.errors import NotANote
from kbvault.limits import MAX_NOTE_BYTES
from kbvault.markdown.content_rules import runnable_code
from kbvault.markdown.encoding import NEWLINE, content_hash, decode
from kbvault.markdown.note import all_links, parse_note
from kbvault.markdown.relink import rebased_links
from kbvault.markdown.sections import LEVEL_HEADINGS
from kbvault.memory.rules import lifetimes, places, structure
from kbvault.paths import layout, names
from kbvault.store import files
from kbvault.store.files import ChangedMeanwhile, VaultDir
from kbvault.store.lock import vault_lock
from kbvault.store.note import Stored, load
from kbvault.store.settings import VaultSettings
from kbvault.text.i18n import day_of, phrase
from kbvault.text.normalize import name_key

_ARCHIVE_BYTES = MAX_NOTE_BYTES // 2  # past this, the next numbered archive is begun
_STRAGGLER_SECONDS = 0.01


class Rewrite(NamedTuple):
    path: str
    before: Stored | None
    after: bytes


class UpkeepPlan(NamedTuple):
    note: Rewrite
    archive: Rewrite | None = None

    @property
    def changes(self) -> list[Rewrite]:
        return [self.note, self.archive] if self.archive else [self.note]


class Upkeep:
    """A note that cannot be tidied safely is left as it is: `NotANote` says why."""

    def __init__(self, vault: VaultDir, settings: VaultSettings, *, skips_oversized: bool = False) -> None:
        self._vault = vault
        self._skips_oversized = skips_oversized
        self._settings = settings

    def plan(self, path: str, now: float, due: lifetimes.Due = None) -> UpkeepPlan | None:
        source = load(self._vault, path)
        if source is None:
            return None
        note = parse_note(source.decoded.text)
        if note.pinned == "archived" or (self._skips_oversized and lifetimes.is_oversized(note)):
            return None
        language, day, title = self._settings.language, day_of(now), names.note_name(path)
        top, _, name = path.partition("/")
        if places.is_todo(path):
            after, leaving = lifetimes.without_done_todos(source.data, day, due)
            target = self._archive_path(top, name[:-3]) if leaving else ""
            opening = f"# {title} ({phrase('done', language)})\n"
        elif places.is_project(path):
            after = lifetimes.compressed(source.data, day, self._settings)
            target = self._archive_path(top, f"{title}-{phrase('history', language)}")
            after, leaving = lifetimes.without_long_history(after, _link(target), self._settings)
            opening = (
                f"# {title} ({phrase('history', language)})\n\n## {LEVEL_HEADINGS['archived'][language]}\n"
            )
        else:
            return None
        if after == source.data:
            return None
        archive = self._addition(target, opening, leaving, source) if leaving else None
        plan = UpkeepPlan(Rewrite(path, source, after), archive)
        for change in plan.changes:
            _check(change)
        return plan

    def run(self, path: str, now: float, lock_seconds: float, due: lifetimes.Due = None) -> UpkeepPlan | None:
        """Do the upkeep of one note.

        The archive is written first, so that at every instant the text is in one note or in both.
        """
        if self.plan(path, now, due) is None:
            return None
        with vault_lock(self._vault, lock_seconds):
            plan = self.plan(path, now, due)
            if plan is None:
                return None
            if plan.archive:
                self._write(plan.archive)
                written = Stored(plan.archive.path, *self._vault.read(plan.archive.path))
            try:
                self._write(plan.note)
            except ChangedMeanwhile:
                if plan.archive and written.data == plan.archive.after:
                    self._take_back(plan.archive, written)
                raise
            return plan

    def _addition(self, path: str, opening: str, text: str, source: Stored) -> Rewrite | None:
        """None if a run that was cut short has already added this very text from this very file."""
        status = source.status
        mark = f"<!-- moved {content_hash(f'{status.st_ino}:{status.st_mtime_ns}:'.encode() + source.data)}"
        undated = (line for line in structure.lines_of(text) if not line.startswith("#"))
        mark += f"-{content_hash(''.join(undated).encode())[:6]} -->"
        moved = decode(f"{mark}\n\n{text}".encode())
        addition = moved.spliced(
            rebased_links(all_links(moved.text), source.path, path, self._exists)
        ).decode()
        before = load(self._vault, path)
        if before is None:
            return Rewrite(path, None, NEWLINE.sub(source.decoded.newline, f"{opening}\n{addition}").encode())
        decoded = before.decoded
        if mark in decoded.text:
            return None
        return Rewrite(path, before, decoded.spliced([structure.at_end(decoded.text, addition)]))

    def _archive_path(self, top: str, name: str) -> str:
        """In the archive folder as the vault already spells it."""
        present = sorted(filter(names.is_visible, self._vault.names(top)))
        spelt = (other for other in present if layout.folder_kind(other) == "archive")
        default = layout.folder_name("archive", self._settings.language)
        folder, name = files.split(f"{top}/{next(spelt, default)}/{name}")
        siblings = (
            {name_key(other): other for other in self._vault.names(folder)}
            if self._vault.status(folder)
            else {}
        )
        wanted = (f"{name}.md" if number == 1 else f"{name} ({number}).md" for number in count(1))
        paths = (files.join(folder, siblings.get(name_key(one), one)) for one in wanted)
        return next(path for path in paths if self._has_room(path))

    def _exists(self, path: str) -> bool:
        with suppress(OSError):  # a link may lead outside the vault
            return self._vault.status(path) is not None
        return False

    def _has_room(self, path: str) -> bool:
        status = self._vault.status(path)
        return status is None or status.st_size < _ARCHIVE_BYTES

    def _write(self, change: Rewrite) -> None:
        """A program that takes no lock may write to the old file as it is replaced: its text is kept."""
        if change.before is None:
            try:
                self._vault.create(change.path, change.after)
            except FileExistsError:
                raise ChangedMeanwhile(errno.EBUSY, "another program is changing it", change.path) from None
            return
        with open(self._vault.open(change.path), "rb") as old:
            self._vault.write(change.path, change.after, seen=change.before.status)
            time.sleep(_STRAGGLER_SECONDS)
            late = old.read(MAX_NOTE_BYTES + 1)
        if late != change.before.data:
            with open(self._vault.open(change.path, os.O_WRONLY | os.O_APPEND), "ab") as new:
                new.write(_added(change, late))

    def _take_back(self, change: Rewrite, written: Stored) -> None:
        if change.before:
            self._write(Rewrite(change.path, written, change.before.data))
        elif self._vault.read(change.path).data == written.data:
            self._vault.remove(change.path)


def _added(change: Rewrite, late: bytes) -> bytes:
    before = change.before.data if change.before else b""
    if late.startswith(before):
        return late[len(before) :]
    known = set(before.splitlines())
    return b"\n" + b"".join(line for line in late.splitlines(True) if line.rstrip(b"\r\n") not in known)


def _link(path: str) -> str:
    if names.name_problem(path):
        return f"[archive]({quote(path)})"
    return f"[[{path[:-3]}]]"


def _check(change: Rewrite) -> None:
    if len(change.after) > MAX_NOTE_BYTES:
        raise NotANote(f"{change.path} would be over {MAX_NOTE_BYTES:,} bytes. Split the note by hand.")
    if not names.is_note_path(change.path):
        raise NotANote(f"{change.path} would be too many folders deep. Move the note up.")
    before = change.before.data if change.before else b""
    decoded = decode(before)
    if not decoded.is_exact:
        raise NotANote(f"{change.path} is not valid UTF-8. Save it as UTF-8, and it will be tidied.")
    if runnable_code(decode(change.after).text) and not runnable_code(decoded.text):
        raise NotANote(f"{change.path} would hold code that runs in Obsidian. Move that text by hand.")
