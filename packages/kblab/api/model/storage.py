"""Storages and the volumes on them."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from kblab.api.errors import failure
from kblab.api.topology import StorageSpec

CONTENT_TYPES = ("images", "rootdir", "iso", "vztmpl", "backup", "snippets", "import")

_TYPE_SETTINGS: dict[str, dict[str, Any]] = {
    "dir": {"path": "/var/lib/vz"},
    "nfs": {"server": "192.0.2.20", "export": "/export"},
    "lvm": {"vgname": "guests"},
    "lvmthin": {"vgname": "pve", "thinpool": "data"},
    "zfspool": {"pool": "rpool/data", "sparse": 1},
    "rbd": {"pool": "rbd", "krbd": 0},
}


@dataclass
class Volume:
    name: str  # the part of the volume id after the colon
    content: str
    format: str
    size: int
    vmid: int | None = None
    written: int = 0  # the space it takes on a thin storage
    base: str | None = None  # the volume that a linked clone depends on
    backed: bool = False  # the backend holds its data
    url: str = ""
    checksums: dict[str, str] = field(default_factory=dict)
    text: str = ""  # of a snippet


class Storage:
    """One storage as one node sees it. All nodes hold the same object for a shared one."""

    def __init__(self, spec: StorageSpec, version: str) -> None:
        self.name = spec.name
        self.type = spec.type
        self.size = spec.size
        self.shared = spec.shared or spec.type in ("nfs", "rbd")
        self.holds_files = spec.type in ("dir", "nfs")
        self.content = set(self._stock_content(version) if spec.content is None else spec.content)
        self.volumes: dict[str, Volume] = {}
        self.online = True
        self._own_settings = dict(spec.settings)

    def _stock_content(self, version: str) -> list[str]:
        if self.name == "local":
            return ["iso", "vztmpl", "backup"] + (["import"] if version == "9" else [])
        return ["images", "rootdir"]

    @property
    def lock_complaint(self) -> str:
        if self.shared:
            return f"cfs-lock 'storage-{self.name}' error: got lock request timeout"
        return f"can't lock file '/var/lock/pve-manager/pve-storage-{self.name}' - got timeout"

    @property
    def used(self) -> int:
        thick = self.type == "lvm"
        return sum(volume.size if thick else volume.written for volume in self.volumes.values())

    def volid(self, volume: Volume) -> str:
        return f"{self.name}:{volume.name}"

    def settings(self) -> dict[str, Any]:
        common = {"storage": self.name, "type": self.type, "content": ",".join(sorted(self.content))}
        settings = common | _TYPE_SETTINGS[self.type] | ({"shared": 1} if self.shared else {})
        if self.holds_files and self.name != "local":
            settings["path"] = f"/mnt/pve/{self.name}"
        return settings | self._own_settings

    def activate(self) -> None:
        if not self.online:
            raise failure(f"storage '{self.name}' is not online")

    def find(self, name: str) -> Volume:
        self.activate()
        if name not in self.volumes:
            raise failure(f"volume '{self.name}:{name}' does not exist")
        return self.volumes[name]

    def require_room(self, size: int) -> None:
        """Only plain LVM refuses; the others overcommit."""
        if self.type == "lvm" and self.used + size > self.size:
            raise failure('lvcreate error: Volume group "guests" has insufficient free space')

    def add_disk(self, vmid: int, size: int, disk_format: str = "raw", base: Volume | None = None) -> Volume:
        taken = [volume.name for volume in self.volumes.values() if volume.vmid == vmid]
        labels = (f"disk-{number}" for number in itertools.count())
        label = next(label for label in labels if not any(f"-{vmid}-{label}" in name for name in taken))
        if base is None or self.type == "lvmthin":  # a thin snapshot does not depend on its origin
            return self._add(vmid, label, size, disk_format, None)
        return self._add(vmid, label, size, "qcow2", base.name)

    def add_cloud_init_disk(self, vmid: int) -> Volume:
        return self._add(vmid, "cloudinit", 4 << 20, "qcow2", None)

    def _add(self, vmid: int, label: str, size: int, disk_format: str, base: str | None) -> Volume:
        self.require_room(size)
        name = f"{vmid}/vm-{vmid}-{label}.{disk_format}" if self.holds_files else f"vm-{vmid}-{label}"
        if base:
            name = f"{base}/{name}"
        if name in self.volumes:
            raise failure(f"disk image '{name}' already exists")
        volume = Volume(name, "images", disk_format if self.holds_files else "raw", size, vmid, base=base)
        self.volumes[name] = volume
        return volume

    def make_base(self, volume: Volume) -> None:
        if self.type != "lvm":
            del self.volumes[volume.name]
            volume.name = volume.name.rpartition(f"{volume.base}/")[2].replace("vm-", "base-")
            self.volumes[volume.name] = volume

    def take_in(self, volume: Volume) -> None:
        """Receive a volume from another node, under a new name if its own is taken."""
        if volume.name in self.volumes and volume.vmid:
            volume.name = self.add_disk(volume.vmid, volume.size, volume.format).name
        self.volumes[volume.name] = volume

    def has_clones_of(self, volume: Volume) -> bool:
        return "base-" in volume.name and any(other.base == volume.name for other in self.volumes.values())

    def require_unused(self, volume: Volume) -> None:
        if self.has_clones_of(volume):
            raise failure(f"base volume '{self.volid(volume)}' is still in use by linked cloned")
