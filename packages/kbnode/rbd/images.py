"""A vault's two images as this node's kernel has them: mapped exclusively, formatted, mounted and grown."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kbnode.rbd.pool import CephPool, RbdError, on_node, run
from kbnode.rbd.stay import device_at

# Ceph cannot resize an image while it is mapped exclusively. So each has this size, which takes no space,
# and only the filesystem in it grows.
IMAGE_BYTES = 4 << 40
BUSY_SECONDS = 60
_NEW = ".new"
_MOUNT_OPTIONS = "noatime,noexec,nosuid,nodev,errors=remount-ro"


class Image:
    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def pair(cls, fleet: str, volume: str) -> tuple["Image", "Image"]:
        """Return the notes' image and the state's. Two fleets can have a volume of one name."""
        return cls(f"{volume}.{fleet}"), cls(f"{volume}.{fleet}.state")

    @property
    def device(self) -> str:
        """Empty unless it is mapped. This asks the kernel only, so it works while Ceph is away."""
        return f"/dev/rbd{folder.name}" if (folder := self._in_kernel()) else ""

    def make(self, pool: CephPool, size: int, fill: Callable[[Path], None] | None = None) -> None:
        """Format it under another name, so that an image that has its real name is whole."""
        require_room(size)
        draft, place = self._discard_draft(pool)
        pool.create(draft.name, IMAGE_BYTES)
        device = pool.map(draft.name)
        options = ("-m", "0", "-b", "4096", "-i", "8192", "-E", "nodiscard,assume_storage_prezeroed=1")
        run("mkfs.ext4", "-q", "-F", *options, device, f"{size >> 10}k", seconds=600)
        if fill:
            draft.mount(place)
            fill(place)
            run("sync", "--file-system", place, seconds=None)  # which, unlike umount, reports a failed write
            unmount(place)
        draft.unmap()
        pool.rename(draft.name, self.name)

    def delete(self, pool: CephPool) -> None:
        self._discard_draft(pool)
        if self.name in pool.images():
            pool.remove(self.name)

    def take(self, pool: CephPool, confirm: Callable[[], object]) -> None:
        """Become its one writer. `confirm` raises if this node may not, and is asked after each wait."""
        if not self.device:
            pool.evict(self.name, confirm)
            pool.map(self.name)
        folder = self._in_kernel()
        # The number after the address tells clients apart. One that was fenced still thinks that it holds it.
        nonce = (folder / "client_addr").read_text().strip().rpartition("/")[2] if folder else None
        if [holder.rpartition("/")[2] for holder in pool.holders(self.name)] != [nonce]:
            raise RbdError(
                f"This node has {self.name} mapped, but has lost its lock to another.", "Reboot the node."
            )
        confirm()

    def mount(self, place: Path) -> None:
        if not device_at(place):
            place.mkdir(parents=True, exist_ok=True)
            run("e2fsck", "-p", self.device, seconds=None, accept=(0, 1))  # 1: it has repaired something
            run("mount", "-t", "ext4", "-o", _MOUNT_OPTIONS, self.device, place)

    def size(self) -> int:
        """Return the size of its filesystem."""
        facts = dict(re.findall(r"^Block (count|size):\s+(\d+)$", run("dumpe2fs", "-h", self.device), re.M))
        return int(facts["count"]) * int(facts["size"])

    def grow(self, size: int) -> None:
        require_room(size)
        if size > self.size():
            run("resize2fs", self.device, f"{size >> 10}K", seconds=600)

    def unmap(self) -> None:
        if device := self.device:
            _when_idle("rbd", "device", "unmap", device)

    def _discard_draft(self, pool: CephPool) -> tuple["Image", Path]:
        draft, place = Image(self.name + _NEW), on_node(f"/run/kbfleet-rbd/{self.name}")
        unmount(place)
        draft.unmap()
        if draft.name in pool.images():
            pool.remove(draft.name)
        return draft, place

    def _in_kernel(self) -> Path | None:
        for folder in on_node("/sys/bus/rbd/devices").glob("*"):
            with suppress(OSError):  # another vault's is being unmapped
                if (folder / "name").read_text().strip() == self.name:
                    return folder
        return None


def require_room(size: int) -> None:
    if size > IMAGE_BYTES:
        raise RbdError(
            f"On RBD a filesystem has at most {IMAGE_BYTES >> 30:,} GiB, and this one needs {size >> 30:,}.",
            "Lower `vault_size`, `history_size` or `task_storage`.",
        )


def unmount(place: Path) -> None:
    """Unmount, and never lazily: a filesystem that lingers could write after another node has mounted it."""
    if device_at(place):
        _when_idle("umount", place)
    with suppress(OSError):
        place.rmdir()


def _when_idle(*command: object) -> None:
    """The gateway, the task service and the NFS server each take a moment to let go."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            run(*command)
            return
        except RbdError as error:
            if time.monotonic() > deadline:
                raise RbdError(str(error), "`fuser -vm` on the node shows what uses it.") from None
        time.sleep(0.2)
