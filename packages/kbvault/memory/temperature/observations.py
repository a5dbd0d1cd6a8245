"""What is known about notes beyond their text: `.kb/memory.json`. Deleting it loses no note.

The keeper publishes it. In a vault with no keeper, writers keep the marks there, and use is counted
straight from the spool.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field

from kbvault.errors import VaultError
from kbvault.memory.rules.marks import StateMark
from kbvault.memory.temperature.tally import Tally
from kbvault.paths import layout
from kbvault.store import spool
from kbvault.store.bounded import remember
from kbvault.store.files import VaultDir, split
from kbvault.store.settings import MemorySettings

FILE = f"{layout.PLATFORM_STATE}/memory.json"
FORMAT_VERSION = 1
MOST_MARKS = 1000
_MOST_SPOOL_FILES = 2000


@dataclass
class Observations:
    hot: list[str] = field(default_factory=list)  # by use alone, most used first
    unused_profiles: list[str] = field(default_factory=list)
    marks: dict[str, StateMark] = field(default_factory=dict)

    def to_json(self) -> str:
        return json.dumps({"version": FORMAT_VERSION, **vars(self)}, ensure_ascii=False) + "\n"


def has_keeper(vault: VaultDir) -> bool:
    return vault.status(layout.JOURNAL_FOLDER) is not None


def load(vault: VaultDir) -> Observations:
    """Read the observations.

    They are empty if the file is missing, damaged, being rewritten or of another version.
    """
    with suppress(OSError, VaultError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        data = json.loads(vault.read(FILE).data)
        if data["version"] == FORMAT_VERSION:
            marks = {path: StateMark(str(a), float(b), int(c)) for path, (a, b, c) in data["marks"].items()}
            return Observations(list(map(str, data["hot"])), list(map(str, data["unused_profiles"])), marks)
    return Observations()


def keep_marks(vault: VaultDir, marks: dict[str, StateMark]) -> None:
    """Save marks, under the vault's lock. Failing to is no reason to fail a write."""
    with suppress(OSError):
        if not has_keeper(vault):
            known = load(vault)
            changed = {path: mark for path, mark in marks.items() if known.marks.get(path) != mark}
            for path, mark in changed.items():
                remember(known.marks, path, mark, MOST_MARKS)
            if changed:
                vault.write(FILE, known.to_json().encode())


def spooled(vault: VaultDir, settings: MemorySettings, since: float) -> Tally:
    """Count the use recorded in a spool that no keeper empties."""
    recent = [
        (status.st_mtime, path)
        for path, status in vault.walk(layout.SPOOL_FOLDER)
        if status.st_mtime >= since
    ]
    records = []
    for _, path in sorted(recent)[-_MOST_SPOOL_FILES:]:
        with suppress(OSError, VaultError):
            if session := spool.session_of(split(path)[1]):
                uses = map(spool.parse_line, vault.read(path).data.splitlines())
                records += [(use, session) for use in uses if use]
    tally = Tally(settings)
    for use, session in sorted(records, key=lambda record: record[0].time):
        tally.add(use.time, session, use.event, use.path, use.old_path)
    return tally
