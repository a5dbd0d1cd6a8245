"""/etc/pve, the cluster filesystem, as root on one node sees it."""

import errno
import os
import posixpath
import re
import stat
import time
from dataclasses import replace
from typing import NamedTuple

from kblab.api.model import config_files, lifecycle
from kblab.api.model.cluster import Cluster, Node
from kblab.api.model.files import MOUNT, File

LARGEST_FILE = 1 << 20
LOCK_LIFETIME = 120
WWW_DATA = 33
_PRIVATE = re.compile(rf"{MOUNT}(/nodes/[^/]+)?/priv(/.*)?")
_LOCKS = f"{MOUNT}/priv/lock/"
_UNCHANGED = -1


class Attributes(NamedTuple):
    mode: int
    size: int
    modified: int
    group: int = WWW_DATA


def keep_copies(cluster: Cluster) -> None:
    """A node with no quorum keeps the files as they were when it lost it. The caller holds the turn."""
    for node in cluster.nodes.values():
        if cluster.is_quorate(node):
            node.stale_files = None
        elif node.stale_files is None:
            written = {path: config_files.find(cluster, path) for path in config_files.paths(cluster)}
            node.stale_files = cluster.files | {path: file for path, file in written.items() if file}


class ClusterFilesystem:
    """Paths are absolute, and lead through no link. A refusal is the OSError that pmxcfs would give.

    The files that the lab writes from its own records cannot be changed, but a VM's can go to another node.
    """

    def __init__(self, cluster: Cluster, node: Node) -> None:
        self._cluster = cluster
        self._node = node
        self._turn = cluster.scheduler.turn
        home = f"nodes/{node.name}"
        self._links = {f"{MOUNT}/local": home, f"{MOUNT}/qemu-server": f"{home}/qemu-server"}

    def stat(self, path: str) -> Attributes:
        if path in self._links:
            return Attributes(stat.S_IFLNK | 0o755, 0, 0)
        with self._turn:
            file, quorate = self._existing(path), self._cluster.is_quorate(self._node)
        mode = stat.S_IFDIR | 0o755 if file.data is None else stat.S_IFREG | 0o640
        if _PRIVATE.fullmatch(path):
            mode &= ~0o077
        if not quorate or (file.data is not None and path.startswith(f"{MOUNT}/.")):
            mode &= ~0o222
        return Attributes(mode, len(file.data or b""), file.modified)

    def readlink(self, path: str) -> str:
        if path not in self._links:
            raise _error(errno.EINVAL, path)
        return self._links[path]

    def listdir(self, path: str) -> list[str]:
        with self._turn:
            self._require_folder(path)
            return sorted(posixpath.basename(inner) for inner in self._paths_in(path))

    def read(self, path: str, offset: int = 0, size: int = LARGEST_FILE) -> bytes:
        with self._turn:
            return self._data(path)[offset : offset + size]

    def read_text(self, path: str) -> str:
        return self.read(path).decode()

    def write_text(self, path: str, text: str) -> None:
        """Make or replace a file in one step, as writing another and renaming it does."""
        with self._turn:
            if self._find(path):
                self._data(path)
            self._store(path, text.encode())

    def create(self, path: str) -> None:
        self._add(path, b"")

    def mkdir(self, path: str) -> None:
        self._add(path, None)

    def write(self, path: str, offset: int, data: bytes) -> None:
        with self._turn:
            _require_room(path, offset + len(data))
            old = self._data(path)
            self._store(path, old[:offset].ljust(offset, b"\0") + data + old[offset + len(data) :])

    def truncate(self, path: str, size: int) -> None:
        with self._turn:
            _require_room(path, size)
            self._store(path, self._data(path)[:size].ljust(size, b"\0"))

    def remove(self, path: str) -> None:
        """A file, or an empty folder."""
        with self._turn:
            self._existing(path)
            self._require_writable(path)
            self._require_empty(path)
            del self._cluster.files[path]
            self._note_change(path)

    def rename(self, source: str, target: str) -> None:
        with self._turn:
            moved = self._existing(source)
            self._require_quorum(source)
            self._require_folder(posixpath.dirname(target))
            if source == target or self._moves_vm(source, target):
                return
            inside = [path for path in self._paths() if path.startswith(f"{source}/")]
            for path in (source, *inside, target):
                self._require_writable(path)
            if moved.data is None and source.startswith(_LOCKS):
                raise _error(errno.EACCES, source)
            self._require_empty(target)
            for path in (source, *inside):
                self._cluster.files[target + path.removeprefix(source)] = self._cluster.files.pop(path)
            self._note_change(source)
            self._note_change(target)

    def chmod(self, path: str, mode: int) -> None:
        """Only the mode that a file has anyway is accepted."""
        if stat.S_IMODE(mode) != (0o600 if _PRIVATE.fullmatch(path) else 0o640):
            raise _error(errno.EPERM, path)

    def chown(self, path: str, user: int, group: int) -> None:
        if user not in (0, _UNCHANGED) or group not in (WWW_DATA, _UNCHANGED):
            raise _error(errno.EPERM, path)

    def utime(self, path: str, modified: int) -> None:
        """A folder in priv/lock is a lock. Its maker renews it so, and the time 0 breaks an old one."""
        with self._turn:
            file = self._existing(path)
            self._require_writable(path)
            if file.data is None and path.startswith(_LOCKS):
                if modified == 0 and time.time() - file.modified > LOCK_LIFETIME:
                    self._require_empty(path)
                    del self._cluster.files[path]
                    return
                if modified < file.modified or file.writer != self._node.name:
                    raise _error(errno.EACCES, path)
            self._cluster.files[path] = replace(file, modified=modified, writer=self._node.name)

    def _find(self, path: str) -> File | None:
        if path == config_files.MEMBERS:
            return config_files.members(self._cluster, self._node)
        if self._node.stale_files is not None:
            return self._node.stale_files.get(path)
        return self._cluster.files.get(path) or config_files.find(self._cluster, path)

    def _paths(self) -> list[str]:
        shared = self._node.stale_files or [*self._cluster.files, *config_files.paths(self._cluster)]
        return [*shared, config_files.MEMBERS, *self._links]

    def _paths_in(self, folder: str) -> list[str]:
        return [path for path in self._paths() if path.rpartition("/")[0] == folder]

    def _existing(self, path: str) -> File:
        if file := self._find(path):
            return file
        raise _error(errno.ENOENT, path)

    def _data(self, path: str) -> bytes:
        if (data := self._existing(path).data) is None:
            raise _error(errno.EISDIR, path)
        return data

    def _add(self, path: str, data: bytes | None) -> None:
        with self._turn:
            if self._find(path):
                raise _error(errno.EEXIST, path)
            self._store(path, data)

    def _store(self, path: str, data: bytes | None) -> None:
        self._require_folder(posixpath.dirname(path))
        self._require_writable(path)
        _require_room(path, len(data or b""))
        self._cluster.files[path] = File(data, writer=self._node.name)
        self._note_change(path)

    def _moves_vm(self, source: str, target: str) -> bool:
        vm, named = config_files.vm_at(self._cluster, source), config_files.VM_CONFIG.fullmatch(target)
        if not (vm and named and int(named["vmid"]) == vm.vmid and named["node"] in self._cluster.nodes):
            return False
        lifecycle.hand_over(self._cluster, vm, named["node"])
        return True

    def _note_change(self, path: str) -> None:
        self._cluster.writes += path.startswith(f"{MOUNT}/firewall/")

    def _require_folder(self, path: str) -> None:
        if self._existing(path).data is not None:
            raise _error(errno.ENOTDIR, path)

    def _require_empty(self, path: str) -> None:
        if (file := self._find(path)) and file.data is None and self._paths_in(path):
            raise _error(errno.ENOTEMPTY, path)

    def _require_quorum(self, path: str) -> None:
        if not self._cluster.is_quorate(self._node):
            raise _error(errno.EACCES, path)

    def _require_writable(self, path: str) -> None:
        self._require_quorum(path)
        named = config_files.VM_CONFIG.fullmatch(path)
        if named and (vm := self._cluster.vms.get(int(named["vmid"]))) and vm.node != named["node"]:
            raise _error(errno.EEXIST, path)  # no two nodes have a VM of one id
        if named or path in self._links or (path not in self._cluster.files and self._find(path)):
            raise _error(errno.EPERM, path)


def _require_room(path: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise _error(errno.EFBIG, path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
