"""What the keeper knows of each note, and the pages that it makes of that."""

import heapq
import re
from collections.abc import Callable

from kbvault.markdown.frontmatter import parse_frontmatter
from kbvault.markdown.note import parse_note
from kbvault.memory.rules import places
from kbvault.memory.rules.marks import StateMark, mark_of
from kbvault.memory.temperature import indexes, observations
from kbvault.memory.temperature.indexes import Profile
from kbvault.memory.temperature.observations import MOST_MARKS, Observations
from kbvault.memory.temperature.tally import MOST_HOT_NOTES, Tally
from kbvault.paths import layout
from kbvault.store.bounded import remember
from kbvault.store.settings import VaultSettings
from kbvault.text.normalize import plain

_MAY_HAVE_STATE = re.compile(r"current\W+state|etat\W+courant|<!--")


class Overview:
    def __init__(self, settings: VaultSettings, marks: dict[str, StateMark]) -> None:
        self._settings = settings
        self.marks = marks
        self._live: dict[str, float] = {}  # when each was modified
        self._archived: set[str] = set()
        self._pins: dict[str, str] = {}
        self._profiles: dict[str, Profile] = {}
        self._titles: dict[str, str] = {}

    def forget(self, path: str) -> None:
        for table in (self._live, self._pins, self._profiles, self._titles, self.marks):
            table.pop(path, None)
        self._archived.discard(path)

    def see(self, path: str, text: str, modified: float) -> None:
        """Take in a note's new text. Most notes are parsed no further than their frontmatter."""
        previous = self.marks.get(path)
        self.forget(path)
        if places.is_record(path):
            return
        pinned = parse_note(text[: parse_frontmatter(text).end]).pinned
        if places.is_archived(path, pinned):
            self._archived.add(path)
            return
        self._live[path] = modified
        if pinned:
            self._pins[path] = pinned
        if places.is_profile(path):
            self._profiles[path] = Profile.of(path, parse_note(text), modified)
        if _MAY_HAVE_STATE.search(plain(text)) and (mark := mark_of(parse_note(text), modified, previous)):
            remember(self.marks, path, mark, MOST_MARKS)

    def unused_profiles(self, tally: Tally) -> set[str]:
        trials = (profile for profile in self._profiles.values() if profile.is_experimental)
        return {profile.path for profile in trials if tally.is_unused(profile.path, profile.modified)}

    def pages(self, used: list[str], idle: set[str], title_of: Callable[[str], str]) -> dict[str, str]:
        """Render the pages, by path.

        `used` holds the notes that are hot by use; `idle`, the unused profiles.
        """
        settings = self._settings
        used = [path for path in used if path in self._live]
        pinned = sorted(path for path, pin in self._pins.items() if pin == "hot")
        hot = dict.fromkeys([*pinned, *(path for path in used if path not in self._pins)])

        active = [self._profiles[path] for path in hot if path in self._profiles and path not in idle]
        rest = [profile for path, profile in sorted(self._profiles.items()) if path not in hot]
        unused = [self._profiles[path] for path in sorted(idle)]
        stable = [profile for profile in rest if profile.path not in idle]

        most = settings.memory.index_max_notes
        notes = [path for path in hot if path not in self._profiles]
        for path in notes[:most]:
            if path not in self._titles:
                self._titles[path] = title_of(path)[:200]
        titled = [(path, self._titles.get(path, "")) for path in notes]
        projects = heapq.nlargest(
            most // 2, filter(places.is_project, self._live), key=self._live.__getitem__
        )
        latest = list(
            dict.fromkeys([*projects, *heapq.nlargest(most, self._live, key=self._live.__getitem__)])
        )
        facts = Observations(used[:MOST_HOT_NOTES], sorted(idle)[:MOST_HOT_NOTES], self.marks)
        return {
            observations.FILE: facts.to_json(),
            layout.INDEX_PAGE: indexes.index_page(titled, latest, self._live, len(self._archived), settings),
            layout.PROFILES_PAGE: indexes.profiles_page(active, stable, unused, settings),
        }
