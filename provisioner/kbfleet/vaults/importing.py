"""Sorting an existing Obsidian vault into what can come in and what cannot."""

import stat
from collections.abc import Iterator
from pathlib import Path

from kbfleet.errors import UsageError
from kbfleet.vaults.results import LeftOut
from kbvault.errors import NotANote
from kbvault.paths import names
from kbvault.store import policy
from kbvault.store.files import VaultDir, join
from kbvault.store.twins import NameIndex, twin_problem
from kbwire.keeper.messages import Upload


def sort_folder(source: Path, into: str) -> Iterator[Upload | LeftOut]:
    """Sort a folder's files into those to import and those left out.

    An `Upload` has its path in the vault; a `LeftOut`, its path in the source.
    """
    try:
        folder = VaultDir(source)
    except OSError as error:
        raise UsageError(
            f"Cannot open {source}: {error.strerror}.", "Give the Obsidian vault's folder."
        ) from None

    def folder_problem(path: str) -> str | None:
        if not names.is_visible(path):
            return "a hidden folder"
        try:
            folder.names(path)
        except OSError as error:
            return error.strerror
        return policy.folder_problem(join(into, path))

    taken = NameIndex()
    with folder:
        for path, status in folder.walk(enter=lambda path: not folder_problem(path)):
            if not stat.S_ISDIR(status.st_mode):
                yield _sort_file(folder, path, status.st_mode, join(into, path), taken)
            elif problem := folder_problem(path):
                yield LeftOut(path + "/", problem)


def _sort_file(folder: VaultDir, path: str, mode: int, target: str, taken: NameIndex) -> Upload | LeftOut:
    if not stat.S_ISREG(mode):
        return LeftOut(path, "a link" if stat.S_ISLNK(mode) else "not a plain file")
    if problem := policy.note_problem(target, None):
        return LeftOut(path, problem)
    try:
        content = folder.read(path).data
    except NotANote:
        return LeftOut(path, policy.TOO_LARGE)
    except OSError as error:
        return LeftOut(path, error.strerror or str(error))
    if problem := policy.change_problem(target, content, None):
        return LeftOut(path, problem)
    if twin := taken.twin_of(target):
        return LeftOut(path, twin_problem(twin))
    taken.add(target)
    return Upload(target, None, content)
