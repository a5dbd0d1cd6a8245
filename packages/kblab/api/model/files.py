"""What the cluster filesystem stores."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

MOUNT = "/etc/pve"


@dataclass(frozen=True)
class File:
    data: bytes | None = None  # None for a folder
    modified: int = field(default_factory=lambda: int(time.time()))
    writer: str = ""  # a node


Files = dict[str, File]  # by absolute path


def installed_files(nodes: Iterable[str]) -> Files:
    folders = ["", "/firewall", "/nodes", "/priv", "/priv/lock"]
    folders += [f"/nodes/{node}{part}" for node in nodes for part in ("", "/priv", "/qemu-server")]
    return {MOUNT + folder: File() for folder in folders} | {f"{MOUNT}/priv/authorized_keys": File(b"")}
