"""The changes and renames that a sync or an import sends, checked and applied one by one."""

import stat

from kbnode.keeper.sandbox.control.editor import Editor
from kbvault.paths import names
from kbvault.store import policy
from kbvault.store.files import VaultDir, is_absent, split
from kbvault.store.git import blob_id
from kbvault.store.twins import NameIndex, twin_problem

NAME_TAKEN = "the vault has another note or folder of that name"


class Submission:
    """Used under the vault's lock. Each method returns the reason for a refusal, or None."""

    def __init__(self, vault: VaultDir, editor: Editor) -> None:
        self._vault = vault
        self._editor = editor
        self._names = NameIndex(self._list)

    def change(self, path: str, base: str | None, content: bytes | None) -> str | None:
        """Write a note, or delete it when `content` is None, if it is still the blob `base`."""
        if problem := policy.note_problem(path, None):
            return problem
        try:
            current = self._editor.read(path)
            if current == content:
                return None
            if (None if current is None else blob_id(current)) != base:
                return policy.STALE
            before = self._editor.originals(path) if current is None else [current]
            if content is not None and (problem := policy.change_problem(path, content, *before)):
                return problem
            if current is None and (problem := self._claim_name(path)):
                return problem
            self._editor.put(path, content)
        except OSError as error:
            return error.strerror or str(error)
        if content is None:
            self._names.forget(split(path)[0])
        else:
            self._names.add(path)
        return None

    def rename(self, old: str, new: str) -> str | None:
        """Rename a note or a folder in one step, with whatever agents have written in it meanwhile."""
        try:
            notes = self._notes_at(old)
            if not notes:
                return policy.STALE
            blobs = {}
            for path in notes:
                content = self._editor.read(path) or b""
                target = new + path.removeprefix(old)
                if problem := policy.rename_problem(path, target, content):
                    return problem if path == old else f"{target}: {problem}"
                blobs[path] = blob_id(content)
            if self._is_empty_folder(new):
                self._remove_empty_folder(new)
            if self._vault.status(new):
                return NAME_TAKEN
            if problem := self._claim_name(new, renamed=old):
                return problem
            self._editor.rename(old, new, blobs)
        except OSError as error:
            return error.strerror or str(error)
        if notes == [old]:
            self._names.forget(split(old)[0])
            self._names.add(new)
        else:
            self._names = NameIndex(self._list)
        return None

    def _notes_at(self, path: str) -> list[str]:
        status = self._vault.status(path)
        if status is None:
            return []
        entries = self._vault.walk(path) if stat.S_ISDIR(status.st_mode) else [(path, status)]
        return [note for note, found in entries if stat.S_ISREG(found.st_mode) and names.is_note_path(note)]

    def _claim_name(self, path: str, renamed: str = "") -> str | None:
        """Refuse a twin, unless that is what is being renamed, or a folder that holds no file."""
        twin = self._names.twin_of(path)
        if twin is None or (twin == renamed and twin.count("/") == path.count("/")):
            return None
        if not self._is_empty_folder(twin):
            return twin_problem(twin)
        self._remove_empty_folder(twin)
        return None

    def _is_empty_folder(self, path: str) -> bool:
        status = self._vault.status(path)
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        return is_folder and all(stat.S_ISDIR(inner.st_mode) for _path, inner in self._vault.walk(path))

    def _remove_empty_folder(self, path: str) -> None:
        self._vault.remove_empty_folders(path)
        self._names = NameIndex(self._list)

    def _list(self, folder: str) -> list[str]:
        try:
            return self._vault.names(folder)
        except OSError as error:
            if is_absent(error):
                return []
            raise
