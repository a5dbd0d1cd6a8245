"""Which file a link means."""

import posixpath
import unicodedata
from collections.abc import Callable, Iterable

from kbvault.folding import name_key
from kbvault.layout import folder_kind

FilesNamed = Callable[[str], Iterable[str]]
"""The paths of the vault's files whose `link_key` is the one given."""


def link_key(path: str) -> str:
    """What a file and every link that may mean it have in common: the last name, without `.md`."""
    key = name_key(path.rpartition("/")[2])
    while key.endswith(".md"):
        key = key[:-3]
    return key


def resolve(target: str, source: str, files_named: FilesNamed) -> str | None:
    """The path that `target` leads to from the note at `source`; `[[issues/x]]` may be `problemes/x.md`."""
    found = resolve_as_obsidian(target, source, files_named)
    return _best(target, source, files_named, _in_english) if found is None and "/" in target else found


def resolve_as_obsidian(target: str, source: str, files_named: FilesNamed) -> str | None:
    """Obsidian knows a folder by its real name only."""
    return _best(target, source, files_named, name_key)


def _in_english(path: str) -> str:
    *folders, name = name_key(path).split("/")
    return "/".join([*(folder_kind(folder) or folder for folder in folders), name])


def _best(target: str, source: str, files_named: FilesNamed, key_of: Callable[[str], str]) -> str | None:
    candidates = {path: key_of(path) for path in files_named(link_key(target))}
    folder = posixpath.dirname(source)
    is_anchored = target.startswith(("./", "../", "/"))
    if is_anchored:
        target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
    for wanted in (target, target + ".md"):
        key = key_of(wanted)
        fitting = [path for path, path_key in candidates.items() if path_key == key]
        if not fitting and not is_anchored:
            fitting = [path for path, path_key in candidates.items() if path_key.endswith("/" + key)]
        if fitting:
            return min(fitting, key=lambda path: _preference(path, wanted, folder))
    return None


def _preference(path: str, wanted: str, folder: str) -> tuple[bool, bool, int, str]:
    composed = unicodedata.normalize("NFC", path)
    same_case = composed.endswith(unicodedata.normalize("NFC", wanted))
    # `b/Note` from `a/start.md` has `a/b/Note.md` as its own folder's.
    is_near = posixpath.dirname(path) == folder or name_key(path) == name_key(f"{folder}/{wanted}")
    return not is_near, not same_case, len(composed), path
