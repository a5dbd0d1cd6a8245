"""Stands for pmxcfs on the lab's node: mounts /etc/pve with the same libfuse, and has the lab do the rest.

Arguments: the port that leads to the lab's node_files.py, and where to mount.
As with pmxcfs, an operation that is missing here, such as a link, fails.
"""

import base64
import json
import os
import sys
import time
from typing import Any

import fusepy

ROOT = "/etc/pve"


class Operations:
    use_ns = True

    def __init__(self, port: str) -> None:
        descriptor = os.open(port, os.O_RDWR)
        self._requests, self._replies = os.fdopen(descriptor, "wb"), os.fdopen(os.dup(descriptor), "rb")
        self._requests.write(b"\n")  # ends what an earlier boot left half sent
        self._ask("mount")

    def __call__(self, name: str, path: str, *arguments: Any) -> Any:
        return getattr(self, name)(_absolute(path), *arguments)

    def _ask(self, *request: Any) -> Any:
        number = os.urandom(8).hex()
        self._requests.write(json.dumps([number, *request]).encode() + b"\n")
        self._requests.flush()
        for line in self._replies:
            if line.startswith(f'["{number}"'.encode()):  # others were meant for an earlier boot
                _, error, result = json.loads(line)
                if error:
                    raise fusepy.FuseOSError(error)
                return result
        raise SystemExit("the lab has gone")

    def getattr(self, path: str, handle: int | None = None) -> dict[str, int]:
        mode, size, modified, group = self._ask("stat", path)
        times = dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), modified * 10**9)
        return {"st_mode": mode, "st_size": size, "st_gid": group, "st_nlink": 1, **times}

    def readlink(self, path: str) -> Any:
        return self._ask("readlink", path)

    def readdir(self, path: str, handle: int) -> list[str]:
        return [".", "..", *self._ask("listdir", path)]

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        return base64.b64decode(self._ask("read", path, offset, size))

    def write(self, path: str, data: bytes, offset: int, handle: int) -> int:
        self._ask("write", path, offset, base64.b64encode(data).decode())
        return len(data)

    def truncate(self, path: str, size: int, handle: int | None = None) -> None:
        self._ask("truncate", path, size)

    def create(self, path: str, mode: int) -> int:
        self._ask("create", path)
        return 0

    def mkdir(self, path: str, mode: int) -> None:
        self._ask("mkdir", path)

    def unlink(self, path: str) -> None:
        self._ask("remove", path)

    rmdir = unlink

    def rename(self, path: str, target: str) -> None:
        self._ask("rename", path, _absolute(target))

    def chmod(self, path: str, mode: int) -> None:
        self._ask("chmod", path, mode)

    def chown(self, path: str, user: int, group: int) -> None:
        self._ask("chown", path, user, group)

    def utimens(self, path: str, times: tuple[int, int] | None = None) -> None:
        self._ask("utime", path, (times[1] if times else time.time_ns()) // 10**9)


def _absolute(path: str) -> str:
    return ROOT + path.rstrip("/")


if __name__ == "__main__":
    options = dict.fromkeys(("default_permissions", "allow_other", "big_writes", "direct_io"), True)
    fusepy.FUSE(Operations(sys.argv[1]), sys.argv[2], nothreads=True, fsname="/dev/fuse", **options)
