"""What the guard took out of the vault, kept outside the export under a cap of its own.

Taking is one rename into a folder that guests cannot enter, so it is as quick for a huge tree as for
one file. A thread of its own then copies each item out and removes it.
"""

import io
import logging
import os
import stat
import tarfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from kbnode.keeper.filesystem import tree
from kbvault.markdown.credentials import without_secrets
from kbvault.paths.layout import HOLD_FOLDER
from kbvault.store import state_files
from kbvault.store.files import DISK_FULL, VaultDir, retry_on_eagain, split
from kbwire.errors import Refused
from kbwire.keeper.messages import ItemKind, QuarantinedItem

log = logging.getLogger(__name__)
MOST_ITEMS = 2000
LARGEST_ITEM = 32 * 1024 * 1024
_ITEM_OVERHEAD = 8192  # two files' worth of disk blocks
_DEEPEST_KEPT = 32
_DISCARDED = "discarded-"
_KINDS: dict[int, ItemKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Quarantine:
    def __init__(self, vault: VaultDir, folder: Path, cap: int) -> None:
        self._vault = vault
        self._folder = folder
        self._largest = min(LARGEST_ITEM, cap // 4)
        self._lock = threading.RLock()
        self._storing = threading.Lock()
        self._work = threading.Event()
        self._work.set()
        self.cap = cap
        folder.mkdir(exist_ok=True)
        records = (state_files.load(path) for path in folder.glob("*.item"))
        items = sorted(
            (QuarantinedItem(**record) for record in records if record), key=lambda item: item.time
        )
        self._taken: dict[str, QuarantinedItem] = {}  # held in the vault, and not yet copied out
        self._items = {item.id: item for item in items}
        self.size = sum(item.size + _ITEM_OVERHEAD for item in items)
        self.dropped = {"count": 0, "time": 0, **state_files.load(folder / "dropped.json")}

    def take(self, path: str, status: os.stat_result, reason: str, owner: str) -> None:
        item = _new_item(os.urandom(5).hex(), without_secrets(path), status, reason, owner)
        self._taken[item.id] = item
        try:
            self._clear(path, status, item.id, item)
        except OSError:
            self._taken.pop(item.id, None)
            raise
        log.info("quarantined %a: %s", item.path[:200], reason)

    def discard(self, path: str, status: os.stat_result) -> None:
        """Remove a file or folder and keep nothing of it."""
        self._clear(path, status, _DISCARDED + os.urandom(5).hex(), None)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set() and self._work.wait():
            self._work.clear()
            if not self.store_held():
                stop.wait(2)
                self._work.set()

    def wake(self) -> None:
        self._work.set()

    def store_held(self) -> bool:
        """Copy out and remove all that is held. False if some of it must be tried again."""
        done = True
        with self._storing, self._vault.folder(HOLD_FOLDER) as hold:
            dropped = self.dropped
            for name in os.listdir(hold):
                try:
                    item = self._taken.get(name)
                    if item is None and not name.startswith(_DISCARDED):
                        status = os.stat(name, dir_fd=hold, follow_symlinks=False)
                        item = _new_item(name, name, status, "taken just before the keeper stopped", "")
                    self._move_out(hold, name, item)
                except OSError as error:
                    log.warning("cannot clear %s yet: %s", name, error)
                    done = False
            if self.dropped != dropped:
                state_files.save(self._folder / "dropped.json", self.dropped)
        return done

    def items(self) -> list[QuarantinedItem]:
        with self._lock:
            return sorted(self._items.values(), key=lambda item: item.time)

    def find(self, item_id: str) -> tuple[QuarantinedItem, bytes]:
        self.store_held()
        with self._lock:
            if item_id not in self._items:
                raise Refused(f"The quarantine has no item {item_id!r}.", "List it to see the ids.")
            try:
                return self._items[item_id], (self._folder / f"{item_id}.data").read_bytes()
            except FileNotFoundError:
                return self._items[item_id], b""

    def delete(self, item_id: str) -> None:
        with self._lock:
            if item := self._items.pop(item_id, None):
                self.size -= item.size + _ITEM_OVERHEAD
                for suffix in ("data", "item"):
                    (self._folder / f"{item_id}.{suffix}").unlink(missing_ok=True)

    def _clear(self, path: str, status: os.stat_result, held_name: str, item: QuarantinedItem | None) -> None:
        folder, name = split(path)
        with self._vault.folder(folder) as parent, self._vault.folder(HOLD_FOLDER) as hold:
            if not status.st_mode & stat.S_IWUSR:
                tree.unlock(parent, name)
            try:
                os.rename(name, held_name, src_dir_fd=parent, dst_dir_fd=hold)
            except OSError as error:
                if error.errno not in DISK_FULL:
                    raise
                # The vault is too full even for a rename.
                self._move_out(parent, name, item)
                return
            # Either step fails if the other thread has been quicker, and then the item is safe with it.
            with suppress(FileExistsError, FileNotFoundError):
                held = os.stat(held_name, dir_fd=hold, follow_symlinks=False)
                if held.st_ino != status.st_ino and stat.S_ISREG(held.st_mode):
                    # A new version arrived after the check. It goes back, to be checked in its turn.
                    os.link(held_name, name, src_dir_fd=hold, dst_dir_fd=parent, follow_symlinks=False)
                    os.unlink(held_name, dir_fd=hold)
                    raise BlockingIOError(f"{path!a} was replaced meanwhile")
        self._work.set()

    def _move_out(self, parent: int, name: str, item: QuarantinedItem | None) -> None:
        content, truncated = self._remove(parent, name, item)
        if item is None:
            return
        item = replace(item, size=len(content), truncated=truncated)
        with self._lock:
            self._taken.pop(item.id, None)
            while self._items and (
                self.size + item.size + _ITEM_OVERHEAD > self.cap or len(self._items) >= MOST_ITEMS
            ):
                self.delete(next(iter(self._items)))
                self.dropped = {"count": self.dropped["count"] + 1, "time": int(time.time())}
            (self._folder / f"{item.id}.data").write_bytes(content)
            (self._folder / f"{item.id}.item").write_bytes(state_files.as_lines([asdict(item)]))
            self._items[item.id] = item
            self.size += item.size + _ITEM_OVERHEAD

    def _remove(self, parent: int, name: str, item: QuarantinedItem | None) -> tuple[bytes, bool]:
        """Remove an entry. Return as much of it as the quarantine keeps, and whether some is left out."""
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            return self._remove_folder(parent, name, item)
        content, truncated = b"", False
        if item and stat.S_ISREG(status.st_mode):
            content = _start_of(parent, name, self._largest)
            truncated = len(content) < status.st_size
        elif stat.S_ISLNK(status.st_mode):
            content = os.fsencode(os.readlink(name, dir_fd=parent))
        os.unlink(name, dir_fd=parent)
        return content, truncated

    def _remove_folder(self, parent: int, name: str, item: QuarantinedItem | None) -> tuple[bytes, bool]:
        archive, truncated = io.BytesIO(), False

        def add(folder: int, trail: list[str], status: os.stat_result) -> None:
            nonlocal truncated
            fits = len(trail) <= _DEEPEST_KEPT and tar.offset + status.st_size <= self._largest
            if item is None or not fits or not stat.S_ISREG(status.st_mode):
                truncated = True
                return
            content = _start_of(folder, trail[-1], status.st_size)
            member = tarfile.TarInfo("/".join([split(item.path)[1], *trail[1:]]))
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

        with tarfile.open(fileobj=archive, mode="w") as tar:
            tree.remove_tree(parent, name, add)
        return archive.getvalue(), truncated


def _new_item(item_id: str, path: str, status: os.stat_result, reason: str, owner: str) -> QuarantinedItem:
    return QuarantinedItem(
        item_id, int(time.time()), path, reason, _KINDS.get(stat.S_IFMT(status.st_mode), "special"), owner
    )


def _start_of(parent: int, name: str, length: int) -> bytes:
    tree.unlock(parent, name)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
    with open(retry_on_eagain(lambda: os.open(name, flags, dir_fd=parent)), "rb") as file:
        status = os.fstat(file.fileno())
        return file.read(min(length, status.st_size)) if stat.S_ISREG(status.st_mode) else b""
