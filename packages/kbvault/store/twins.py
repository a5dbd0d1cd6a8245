"""Twin names, which differ only by letter case or Unicode form. To Obsidian and most disks they are one."""

from collections.abc import Callable, Iterable

from kbvault.paths import layout, names
from kbvault.store.files import join
from kbvault.text.normalize import name_key

Candidates = Callable[[str, str, bool], Iterable[str]]
"""Given a folder, a name and whether that is a folder's: the names in the folder that could be it."""


def existing_parts(path: str, candidates: Candidates) -> list[str]:
    """Spell the parts of a path as they are already spelt, stopping at the first that does not exist."""
    parts = path.split("/")
    found: list[str] = []
    for part in parts:
        is_folder = len(found) < len(parts) - 1
        key = name_key(part)
        kind = layout.folder_kind(part) if is_folder and not found else None
        for other in candidates("/".join(found), part, is_folder):
            same_kind = kind and names.is_visible(other) and layout.folder_kind(other) == kind
            if same_kind or name_key(other) == key:
                found.append(other)
                break
        else:
            break
    return found


def twin_problem(twin: str) -> str:
    """Say why a path is refused, given the note or folder that is in its way."""
    return f"the name differs only by case or Unicode form from {twin}, which exists"


class NameIndex:
    """Finds the twins of many paths, asking `list_folder` once for each folder."""

    def __init__(self, list_folder: Callable[[str], Iterable[str]] = lambda _folder: ()) -> None:
        self._list_folder = list_folder
        self._folders: dict[str, dict[str, set[str]]] = {}

    def add(self, path: str) -> None:
        """Take note of a new path, with its folders."""
        folder = ""
        for name in path.split("/"):
            self._spellings(folder, name).add(name)
            folder = join(folder, name)

    def forget(self, folder: str) -> None:
        """Have a folder listed again, after something in it was removed or renamed."""
        self._folders.pop(folder, None)

    def twin_of(self, path: str) -> str | None:
        """Find the note or folder that this path, or one of its folders, spells in another way."""
        found = existing_parts(path, self._candidates)
        for depth, (theirs, ours) in enumerate(zip(found, path.split("/"), strict=False), start=1):
            if theirs != ours:
                return "/".join(found[:depth])
        return None

    def _candidates(self, folder: str, name: str, _is_folder: bool) -> list[str]:
        spellings = self._spellings(folder, name)
        return [name] if name in spellings else sorted(spellings)

    def _spellings(self, folder: str, name: str) -> set[str]:
        if folder not in self._folders:
            listed: dict[str, set[str]] = {}
            for other in self._list_folder(folder):
                listed.setdefault(name_key(other), set()).add(other)
            self._folders[folder] = listed
        return self._folders[folder].setdefault(name_key(name), set())
