"""What a vault can be made of. The fleet file and the state hold it as text: `KIND` or `KIND:PLACE`."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.+-]*"


@dataclass(frozen=True)
class Backing(ABC):
    place: str = ""

    kind: ClassVar[str]
    pattern: ClassVar[str]  # of what follows the kind
    is_shared: ClassVar[bool] = False  # every node can mount it, one at a time

    def __str__(self) -> str:
        return f"{self.kind}:{self.place}" if self.place else self.kind

    @abstractmethod
    def device(self, volume: str) -> str:
        """Say where a volume is."""


class LocalBacking(Backing):
    """A node's own disk. `machines/scripts/backing_KIND.sh` makes, grows and deletes its volumes."""

    filesystem: ClassVar[str] = "ext4"
    mount_options: ClassVar[tuple[str, ...]] = ()


class Loop(LocalBacking):
    kind, pattern = "loop", ""
    mount_options = ("loop",)

    def device(self, volume: str) -> str:
        return f"/var/lib/kbfleet/volumes/{volume}.img"


class LvmThin(LocalBacking):
    kind, pattern = "lvm-thin", f":{_NAME}/{_NAME}"

    def device(self, volume: str) -> str:
        return f"/dev/{self.place.partition('/')[0]}/{volume}"


class Zfs(LocalBacking):
    kind, pattern = "zfs", f":{_NAME}(/{_NAME})*"
    filesystem = "zfs"

    def device(self, volume: str) -> str:
        return f"{self.place}/{volume}"


class Rbd(Backing):
    """A Proxmox storage on Ceph. `kb rbd` looks after its volumes on the node."""

    kind, pattern = "rbd", ":[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]"
    is_shared = True

    def device(self, volume: str) -> str:
        return f"{self.place}:{volume}"


_KINDS: dict[str, type[Backing]] = {one.kind: one for one in (Loop, LvmThin, Zfs, Rbd)}
BACKING_PATTERN = f"^({'|'.join(one.kind + one.pattern for one in _KINDS.values())})$"


def parse_backing(text: str) -> Backing:
    kind, colon, place = text.partition(":")
    kind, place = kind.lower(), place.strip()
    if not re.fullmatch(BACKING_PATTERN, kind + colon + place):
        raise ValueError(
            "Write loop, lvm-thin:GROUP/POOL (lvm-thin:pve/data), zfs:DATASET (zfs:rpool) "
            "or rbd:STORAGE (rbd:ceph)."
        )
    return _KINDS[kind](place)
