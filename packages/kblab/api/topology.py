"""The hardware that a server pretends to have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

STORAGE_TYPES = ("dir", "nfs", "lvm", "lvmthin", "zfspool", "rbd")


@dataclass(frozen=True)
class StorageSpec:
    name: str
    type: str
    content: Sequence[str] | None = None  # None: what the installer would enable
    size: int = 1 << 40
    shared: bool = False  # nfs and rbd always are
    settings: Mapping[str, str | int] = field(default_factory=dict)  # of storage.cfg, such as `pool`

    def __post_init__(self) -> None:
        if self.type not in STORAGE_TYPES:
            raise ValueError(f"storage {self.name}: type {self.type!r} is not one of {STORAGE_TYPES}")


STOCK_STORAGES = (StorageSpec("local", "dir"), StorageSpec("local-lvm", "lvmthin"))


@dataclass(frozen=True)
class NodeSpec:
    name: str
    address: str = "127.0.0.1"
    memory_mib: int = 65536
    cores: int = 16
    storages: Sequence[StorageSpec] = STOCK_STORAGES
    bridges: Mapping[str, str] = field(default_factory=lambda: {"vmbr0": "192.0.2.10/24"})
    # The node's resolv.conf, which guests inherit unless told otherwise.
    nameservers: Sequence[str] = ("192.0.2.1",)
    searchdomain: str = "lab.test"
