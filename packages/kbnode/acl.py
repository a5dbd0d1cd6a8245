"""POSIX access control lists, as the kernel takes them."""

import errno
import os
import struct
from pathlib import Path

from kbvault.store.files import ignoring
from kbwire.tasks import SERVICE_UID

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
ABSENT = (errno.ENODATA, errno.EOPNOTSUPP)
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_NO_ID = 0xFFFFFFFF


def encoded(owner: int, group: int, others: int, user: tuple[int, int] | None = None) -> bytes:
    """`user` is one more uid with its rights, of those that the group has."""
    entries = [(_OWNER, owner, _NO_ID), (_GROUP, group, _NO_ID), (_OTHERS, others, _NO_ID)]
    entries += [(_USER, user[1], user[0]), (_MASK, group, _NO_ID)] if user else []
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in sorted(entries))


def admit_task_service(socket: Path) -> None:
    """Let it reach a socket that only the owner and the group reach otherwise."""
    with ignoring(ABSENT):
        os.setxattr(socket.parent, ACCESS, encoded(7, 5, 0, (SERVICE_UID, 1)))
        os.setxattr(socket, ACCESS, encoded(6, 6, 0, (SERVICE_UID, 6)))
