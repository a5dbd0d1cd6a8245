"""A set of paths that can list those below a folder without looking at the others."""

from collections.abc import Iterable

from kbvault.store.files import split


class PathSet:
    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._paths: set[str] = set()
        self._children: dict[str, set[str]] = {}
        for path in paths:
            self.add(path)

    def add(self, path: str) -> None:
        self._paths.add(path)
        while path and path not in (siblings := self._children.setdefault(split(path)[0], set())):
            siblings.add(path)
            path = split(path)[0]

    def discard(self, path: str) -> None:
        self._paths.discard(path)
        while path not in self._paths and path not in self._children:
            folder = split(path)[0]
            if path not in self._children.get(folder, ()):
                return
            self._children[folder].remove(path)
            if not self._children[folder]:
                del self._children[folder]
            path = folder

    def has_any_below(self, folder: str) -> bool:
        return folder in self._children

    def below(self, folder: str) -> list[str]:
        found = list(self._children.get(folder, ()))
        for path in found:
            found.extend(self._children.get(path, ()))
        return [path for path in found if path in self._paths]
