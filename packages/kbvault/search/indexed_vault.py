"""One vault with its index, shared by all the sessions of a process."""

import hashlib
import os
import threading
import time

from kbvault.errors import BadRequest, Unavailable
from kbvault.index import database
from kbvault.index.catalog import Catalog
from kbvault.index.feeds import EventFeed, Feed, JournalFeed
from kbvault.index.indexer import USUAL, Freshness, Indexer, WaitLimits
from kbvault.paths import layout
from kbvault.search.semantic.engine import Engine, Switch
from kbvault.store.authors import Bylines
from kbvault.store.files import VaultDir
from kbvault.store.locations import Locations
from kbvault.store.mounts import Mount, mount_of
from kbvault.store.raters import Raters
from kbvault.store.settings import VaultSettings
from kbvault.store.skeleton import read_settings

_SETTINGS_SECONDS = 1.0


class IndexedVault:
    """Making one touches no file, so a server can answer its handshake whatever state the vault is in."""

    def __init__(self, config: Locations) -> None:
        self.config = config
        name = hashlib.sha256(os.fsencode(config.vault)).hexdigest()[:16]
        self.database = database.Database(
            os.path.join(config.cache, f"{name}.v{database.FORMAT_VERSION}.sqlite")
        )
        self.raters = Raters(self.open)
        self.catalog = Catalog(self.database, self.raters)
        self.bylines = Bylines(self.open)
        self._semantic = Switch(self.database, config.cache)
        # When the most used notes were last read, on the monotonic clock, and their paths.
        self.hot_paths: tuple[float, list[str]] = (float("-inf"), [])
        self._switching = threading.Lock()
        self._real_path = ""
        self._indexer: Indexer | None = None
        self._identity: object = None
        self._settings: tuple[object, VaultSettings] | None = None

    def open(self) -> VaultDir:
        self._mount()
        try:
            vault = VaultDir(self.config.vault)
        except (FileNotFoundError, NotADirectoryError):
            raise self._missing() from None
        try:
            # A sandbox can make the bare mount point look like a mount.
            if self.config.require_mount:
                os.stat(layout.PLATFORM_STATE, dir_fd=vault.fd)
        except OSError as error:
            vault.close()
            raise self._missing() if isinstance(error, FileNotFoundError) else error from None
        return vault

    def indexer(self) -> Indexer:
        """Return the indexer for what is at the vault's path now.

        A remount or a new folder needs a new one.
        """
        mount = self._mount()
        identity: object = mount
        if mount.is_local:
            try:
                status = os.stat(self.config.vault)
            except (FileNotFoundError, NotADirectoryError):
                self._identity = None
                raise self._missing() from None
            identity = (mount, status.st_dev, status.st_ino)
        with self._switching:
            if self._indexer is None or identity != self._identity:
                self._close_indexer()
                self._indexer = Indexer(self.open, self.database, self._feed(mount), self._semantic.wake)
                self._identity = identity
            return self._indexer

    def refresh(self, waits: WaitLimits = USUAL) -> Freshness:
        return self.indexer().refresh(waits)

    def settings(self) -> VaultSettings:
        """Read again when the journal tells of a change, and otherwise once a second at most."""
        indexer = self._indexer
        key: object = time.monotonic() // _SETTINGS_SECONDS
        if indexer and isinstance(indexer.feed, JournalFeed) and indexer.feed.is_live:
            key = (indexer, indexer.settings_changes)
        cached = self._settings
        if cached is None or cached[0] != key:
            with self.open() as vault:
                self._settings = cached = key, read_settings(vault)
        return cached[1]

    def semantic(self) -> Engine | None:
        """Search by meaning, started if need be. None where the settings do not ask for it."""
        try:
            settings = self.settings()
        except (BadRequest, PermissionError):
            return None  # damaged settings must not stop a search
        return self._semantic.to(settings.embedding_model if settings.search == "hybrid" else None)

    def stop_semantic(self) -> None:
        self._semantic.to(None)

    def rebuild_index(self) -> None:
        self.stop_semantic()
        with self._switching:
            self._close_indexer()
            self.database.discard()

    def rest(self) -> None:
        if indexer := self._indexer:
            indexer.rest()

    def close(self) -> None:
        self.stop_semantic()
        with self._switching:
            self._close_indexer()
            self.database.close()

    def _close_indexer(self) -> None:
        indexer, self._indexer = self._indexer, None
        if indexer is not None:
            indexer.close()

    def _mount(self) -> Mount:
        self._real_path = self._real_path or os.path.realpath(self.config.vault)
        mount = mount_of(self._real_path)
        if self.config.require_mount and mount.point != self._real_path:
            self._identity = None
            self.rest()
            raise self._missing()
        return mount

    def _missing(self) -> Unavailable:
        if self.config.require_mount:
            return Unavailable(
                f"The vault is not mounted at {self.config.vault}, so nothing was read or written. "
                "Try again in a minute; if it lasts, tell the operator to run `kbfleet status`."
            )
        return Unavailable(
            f"There is no folder at {self.config.vault}. Check the path, or make it with `kb init`."
        )

    def _feed(self, mount: Mount) -> Feed:
        wanted = self.config.changes
        if wanted == "events" or (wanted == "auto" and mount.is_local):
            try:
                return EventFeed()
            except (OSError, AttributeError):
                return Feed()  # no inotify here, or no instance left
        if wanted == "compare":
            return Feed()
        return JournalFeed(self.config.vault, self.database, on_nfs=mount.is_nfs)
