"""The notes that are in the vault now, as opposed to in its history."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbvault.errors import NotANote
from kbvault.limits import MAX_TRASH_DEPTH
from kbvault.markdown.encoding import decode
from kbvault.paths import layout, names
from kbvault.store import policy
from kbvault.store.files import VaultDir


@dataclass
class LiveNotes:
    vault: VaultDir
    tracked: TrackedNotes

    def paths(self, top: str = "") -> list[str]:
        """List the notes. The platform's are included only when `top` names them."""
        entries = self.vault.walk(top, lambda folder: bool(top) or is_ordinary_folder(folder))
        return sorted(
            path
            for path, status in entries
            if stat.S_ISREG(status.st_mode)
            and names.is_note_path(path)
            and not names.is_instruction_file(path)
        )

    def folders(self) -> list[str]:
        entries = self.vault.walk("", is_ordinary_folder)
        return sorted(
            path for path, status in entries if stat.S_ISDIR(status.st_mode) and is_ordinary_folder(path)
        )

    def trashed(self) -> list[str]:
        entries = self.vault.walk(
            layout.TRASH_FOLDER, lambda path: not policy.folder_problem(path), MAX_TRASH_DEPTH
        )
        return [path for path, status in entries if stat.S_ISREG(status.st_mode)]

    def read(self, paths: Iterable[str]) -> Iterator[tuple[str, bytes, os.stat_result]]:
        """Read those that still exist and that the guard would accept, as it would accept them."""
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError, NotANote):
                content, status = self.vault.read(path)
                if self.tracked.is_checked(path, content):
                    yield path, content, status
                elif not policy.content_problem(content):
                    before = decode(self.tracked.last_version(path) or b"").text
                    yield path, policy.without_new_secrets(content, before), status


def is_ordinary_folder(folder: str) -> bool:
    return not policy.is_trash(folder) and policy.folder_problem(folder) is None
