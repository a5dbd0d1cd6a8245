"""Which file a link means."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from kbvault.paths.layout import folder_kind
from kbvault.paths.names import is_skill_file, note_name
from kbvault.text.normalize import name_key

FilesNamed = Callable[[str], Iterable[str]]
"""The paths of the vault's files whose `link_key` is the one given."""


def link_key(path: str) -> str:
    """Return what a file and every link that may mean it have in common: the last name, without `.md`."""
    key = name_key(path.rpartition("/")[2])
    while key.endswith(".md"):
        key = key[:-3]
    return key


def link_keys(path: str) -> set[str]:
    """Return the `link_key` of every link that may mean this file."""
    return {link_key(path), link_key(note_name(path))} if is_skill_file(path) else {link_key(path)}


class Resolver:
    """Resolves links among files that do not change meanwhile. Files of one name are sorted out once."""

    def __init__(self, files_named: FilesNamed) -> None:
        self._namesakes = cache(lambda key, key_of: _Namesakes(files_named(key), key_of))

    def resolve(self, target: str, source: str) -> str | None:
        """Find where `target` leads from the note at `source`; `[[issues/x]]` may be `problemes/x.md`.

        Failing all else, `[[x]]` is the skill `x/SKILL.md`.
        """
        found = self.resolve_as_obsidian(target, source)
        if found is None and "/" in target:
            found = self._namesakes(link_key(target), _in_english).best(target, source)
        return found or self._namesakes("skill", _in_english).best(f"{target}/SKILL", source)

    def resolve_as_obsidian(self, target: str, source: str) -> str | None:
        """Do the same, but know a folder and a skill by their real names only."""
        return self._namesakes(link_key(target), name_key).best(target, source)


class _Namesakes:
    """The files with one `link_key`."""

    def __init__(self, paths: Iterable[str], key_of: Callable[[str], str]) -> None:
        self._key_of = key_of
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_ending: dict[str, list[str]] = defaultdict(list)
        self._best_from_afar: dict[str, str] = {}
        for path in paths:
            key = key_of(path)
            self._by_path[key].append(path)
            while key := key.partition("/")[2]:
                self._by_ending[key].append(path)

    def best(self, target: str, source: str) -> str | None:
        folder = posixpath.dirname(source)
        is_anchored = target.startswith(("./", "../", "/"))
        if is_anchored:
            target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        for wanted in (target, target + ".md"):
            fitting = self._by_path.get(self._key_of(wanted))
            if not fitting and not is_anchored:
                fitting = self._ending_with(wanted, folder)
            if fitting:
                return min(
                    fitting, key=lambda path: (not _is_near(path, wanted, folder), _rank(path, wanted))
                )
        return None

    def _ending_with(self, wanted: str, folder: str) -> list[str]:
        """Only those that could win: any that are near, and the best of all the others."""
        key = self._key_of(wanted)
        if key not in self._by_ending:
            return []
        if wanted not in self._best_from_afar:
            self._best_from_afar[wanted] = min(self._by_ending[key], key=lambda path: _rank(path, wanted))
        places = {self._key_of(f"{folder}/{ending}") for ending in (wanted, posixpath.basename(wanted))}
        near = (
            path for place in places if place.endswith("/" + key) for path in self._by_path.get(place, ())
        )
        return [self._best_from_afar[wanted], *near]


def _in_english(path: str) -> str:
    *folders, name = name_key(path).split("/")
    return "/".join([*(folder_kind(folder) or folder for folder in folders), name])


def _is_near(path: str, wanted: str, folder: str) -> bool:
    # `b/Note` from `a/start.md` has `a/b/Note.md` as its own folder's.
    return posixpath.dirname(path) == folder or name_key(path) == name_key(f"{folder}/{wanted}")


def _rank(path: str, wanted: str) -> tuple[bool, int, str]:
    composed = unicodedata.normalize("NFC", path)
    return not composed.endswith(unicodedata.normalize("NFC", wanted)), len(composed), path
