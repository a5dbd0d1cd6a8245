"""Which file system holds a path. Asks the kernel's table, so it works while that file system hangs."""

import os
import re
from functools import lru_cache
from typing import NamedTuple

_OCTAL = re.compile(rb"\\([0-7]{3})")
# Where every change passes through this kernel, and so through inotify.
_LOCAL_TYPES = frozenset(
    {
        "ext2",
        "ext3",
        "ext4",
        "xfs",
        "btrfs",
        "zfs",
        "f2fs",
        "bcachefs",
        "tmpfs",
        "overlay",
        "ecryptfs",
        "rootfs",
    }
    | {"vfat", "exfat", "ntfs3"}
)


class Mount(NamedTuple):
    identity: str = ""
    point: str = ""
    type: str = ""

    @property
    def is_local(self) -> bool:
        return self.type in _LOCAL_TYPES

    @property
    def is_nfs(self) -> bool:
        return self.type in ("nfs", "nfs4")


def mount_of(real_path: str) -> Mount:
    try:
        with open("/proc/self/mountinfo", "rb") as table:
            return find_mount(table.read(), real_path)
    except OSError:
        return Mount()


@lru_cache(maxsize=4)
def find_mount(table: bytes, real_path: str) -> Mount:
    best = Mount()
    for line in table.splitlines():
        fields = line.split(b" ")
        point = os.fsdecode(_OCTAL.sub(lambda digits: bytes([int(digits[1], 8)]), fields[4]))
        if (real_path + "/").startswith(point.rstrip("/") + "/") and len(point) >= len(best.point):
            best = Mount(
                f"{int(fields[0])} {fields[2].decode()}", point, fields[fields.index(b"-") + 1].decode()
            )
    return best
