"""The ways of learning what changed in a vault."""

import json
from contextlib import suppress

from inotify_simple import flags

from kbvault.index.database import Database
from kbvault.store import inotify
from kbvault.store.files import VaultDir, is_absent, join
from kbvault.store.journal import JournalReader, Position

EVERYTHING = ""  # the top folder, as a path to look at again


class Feed:
    """Knows nothing, so the whole vault's metadata is compared before each answer."""

    is_live = False  # whether the last look could tell what changed

    def changes(self) -> list[str]:
        """List the notes and folders to look at again."""
        return [EVERYTHING]

    def entering(self, vault: VaultDir, folder: str) -> None:
        """Take note of a folder before it is listed."""

    def caught_up(self) -> None:
        """Take note that the index holds every change reported so far."""

    def rest(self) -> None:
        """Let go of what would keep the vault from being unmounted."""

    def close(self) -> None:
        self.rest()


class JournalFeed(Feed):
    """The keeper's journal. The position is kept in the index, so a restart costs nothing."""

    def __init__(self, vault_path: str, database: Database, *, on_nfs: bool) -> None:
        self._reader = JournalReader(vault_path, bypass_cache=on_nfs)
        self._database = database
        stored = database.state("journal")
        self._position = self._saved = Position(*json.loads(stored)) if stored else None

    def changes(self) -> list[str]:
        changes = self._reader.changes_since(self._position)
        self.is_live = changes is not None
        if changes is None:
            return [EVERYTHING]
        self._position = changes.position
        return [EVERYTHING] if changes.paths is None else changes.paths

    def caught_up(self) -> None:
        if self._position != self._saved:
            self._database.set_state("journal", json.dumps(self._position))
            self._saved = self._position

    def rest(self) -> None:
        self._reader.close()


class EventFeed(Feed):
    """inotify. An event is queued before the change that caused it returns, so no answer is ever late."""

    def __init__(self) -> None:
        self._inotify = inotify.FolderWatches()
        self._folders: dict[int, str] = {}
        self._has_started = False
        self.is_live = True

    def changes(self) -> list[str]:
        paths: dict[str, None] = {} if self._has_started and self.is_live else {EVERYTHING: None}
        self._has_started = True
        while events := self._inotify.read():
            for event in events:
                folder = self._folders.get(event.wd)
                if event.mask & flags.Q_OVERFLOW:
                    paths[EVERYTHING] = None
                elif event.mask & flags.IGNORED:
                    self._folders.pop(event.wd, None)
                elif folder is not None and event.name:
                    paths[join(folder, event.name)] = None
        return list(paths)

    def entering(self, vault: VaultDir, folder: str) -> None:
        try:
            with vault.folder(folder) as descriptor:
                self._folders[self._inotify.watch(descriptor)] = folder
        except OSError as error:
            # Out of watches, most likely. Comparing is slower, and as right.
            if not is_absent(error) and not isinstance(error, PermissionError):
                self.is_live = False

    def close(self) -> None:
        with suppress(OSError):
            self._inotify.close()
