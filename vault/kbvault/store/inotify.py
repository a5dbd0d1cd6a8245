"""Linux inotify, which the standard library lacks."""

import ctypes
import os
import struct
from typing import NamedTuple

MODIFY, ATTRIB, CLOSE_WRITE = 0x2, 0x4, 0x8
MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
DELETE_SELF, MOVE_SELF, UNMOUNT, OVERFLOW, IGNORED = 0x400, 0x800, 0x2000, 0x4000, 0x8000
IS_FOLDER = 0x40000000
EXCL_UNLINK = 0x04000000  # no events from a file that was replaced or removed while open
CHANGES = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE | DELETE_SELF | MOVE_SELF
_HEADER = struct.Struct("iIII")


class Event(NamedTuple):
    watch: int
    mask: int
    cookie: int  # pairs the two halves of a rename
    name: str


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def fileno(self) -> int:
        return self._descriptor

    def watch(self, folder: int, mask: int = CHANGES) -> int:
        """By descriptor, so that no link can be swapped in. The same folder gives the same number."""
        return _checked(self._libc.inotify_add_watch(self._descriptor, b"/proc/self/fd/%d" % folder, mask))

    def forget(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch)

    def read(self) -> list[Event]:
        """Some of the waiting events, without blocking; none once all have been read."""
        try:
            data = os.read(self._descriptor, 65536)
        except BlockingIOError:
            return []
        events, at = [], 0
        while at < len(data):
            watch, mask, cookie, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            events.append(Event(watch, mask, cookie, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
        return events

    def close(self) -> None:
        os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
