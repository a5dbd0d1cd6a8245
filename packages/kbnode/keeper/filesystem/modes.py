"""Owners, modes, ACLs and attributes that let every agent's uid share the notes and nothing else."""

import fcntl
import os
import stat
import struct

from kbnode import acl
from kbvault.store.files import ignoring

TOP_MODE = 0o2770
FOLDER_MODE = 0o2775
NOTE_MODE = 0o664
READ_ONLY_FOLDER_MODE = 0o2755
READ_ONLY_NOTE_MODE = 0o644
# Not sticky: a guest sees its own files under a squashed uid, so its kernel would refuse to reopen them.
SPOOL_MODE = 0o2770

# As a default ACL it overrides the guests' umask.
_SHARED_BY_GROUP = acl.encoded(7, 7, 5)

_GET_FLAGS = 0x80086601
_SET_FLAGS = 0x40086602
_APPEND_ONLY = 0x20


def repair(fd: int, mode: int, gid: int, *, uid: int | None = None, shared: bool = True) -> None:
    """Give an open file or folder its mode and group, touching only what differs.

    In a `shared` folder that the group may write, the group may also write each new file.
    """
    found = os.fstat(fd)
    if found.st_gid != gid or uid not in (None, found.st_uid):
        os.fchown(fd, -1 if uid is None else uid, gid)
    if _acl(fd, acl.ACCESS) is not None:
        os.removexattr(fd, acl.ACCESS)
    if stat.S_IMODE(os.fstat(fd).st_mode) != mode:
        os.fchmod(fd, mode)
    if stat.S_ISDIR(found.st_mode):
        _set_default_acl(fd, _SHARED_BY_GROUP if shared and mode & stat.S_IWGRP else None)


def has_default_acl(folder_fd: int) -> bool:
    return _acl(folder_fd, acl.DEFAULT) == _SHARED_BY_GROUP


def is_pinned(folder_fd: int) -> bool:
    try:
        return bool(_flags(folder_fd) & _APPEND_ONLY)
    except OSError:
        return False


def set_pinned(folder_fd: int, pinned: bool) -> None:
    """Set or clear `chattr +a`, under which not even the NFS server can rename or remove entries."""
    flags = _flags(folder_fd)
    wanted = flags | _APPEND_ONLY if pinned else flags & ~_APPEND_ONLY
    if wanted != flags:
        fcntl.ioctl(folder_fd, _SET_FLAGS, struct.pack("I", wanted))


def _flags(fd: int) -> int:
    return int(struct.unpack_from("I", fcntl.ioctl(fd, _GET_FLAGS, bytes(8)))[0])


def _acl(fd: int, kind: str) -> bytes | None:
    with ignoring(acl.ABSENT):
        return os.getxattr(fd, kind)
    return None


def _set_default_acl(folder_fd: int, wanted: bytes | None) -> None:
    if _acl(folder_fd, acl.DEFAULT) == wanted:
        return
    # With no ACLs, sharing falls back on the guard's mode repairs, and the status says so.
    with ignoring(acl.ABSENT):
        if wanted is None:
            os.removexattr(folder_fd, acl.DEFAULT)
        else:
            os.setxattr(folder_fd, acl.DEFAULT, wanted)
