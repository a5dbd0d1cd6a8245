"""Removing and examining files and folders that a hostile guest is changing meanwhile."""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Callable

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
_STATX_BTIME = 0x800
_STATX_BTIME_OFFSET = 80
_AT_SYMLINK_NOFOLLOW = 0x100
_libc = ctypes.CDLL(None)


def remove_tree(parent: int, name: str, visit: Callable[[int, list[str], os.stat_result], None]) -> None:
    """Remove a folder of any depth, with one descriptor and no recursion.

    `visit` gets each entry that is not a folder, just before it goes: its folder, its path as a list.
    """
    trail = [name]
    above = [os.fstat(parent).st_ino]
    current = _seize(parent, name)
    try:
        while trail:
            if below := _empty_until_folder(current, trail, visit):
                above.append(os.fstat(current).st_ino)
                trail.append(below)
                following = _seize(current, below)
            else:
                following = os.open("..", FOLDER_FLAGS, dir_fd=current)
            os.close(current)
            current = following
            if not below:
                # A guest that holds a handle can move the folder, and `..` would then lead elsewhere.
                if os.fstat(current).st_ino != above.pop():
                    raise OSError(errno.EAGAIN, "a folder moved while it was being removed")
                os.rmdir(trail.pop(), dir_fd=current)
    finally:
        os.close(current)


def birth_time(folder: int, name: str) -> float | None:
    """Return when the file was made. Unlike its other times, no NFS client can set this one."""
    answer = ctypes.create_string_buffer(256)
    if _libc.statx(folder, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer) != 0:
        return None
    if not struct.unpack_from("I", answer)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, _STATX_BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9)


def is_born_after(folder: int, name: str, moment: float) -> bool:
    """Check whether a file was made after a time. True also on a filesystem that does not say."""
    born = birth_time(folder, name)
    return born is None or born >= moment


def await_events(folder: int) -> None:
    """Return once any rename that already shows in the folder has also raised its event.

    The kernel does both under the folder's lock, which a listing takes, even of no entries.
    """
    _libc.getdents64(folder, None, 0)


def unlock(parent: int, name: str) -> None:
    """Give a file or folder its owner's rights back: without capabilities, mode 000 cannot be opened."""
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, dir_fd=parent)
    try:
        mode = os.fstat(handle).st_mode
        rights = {stat.S_IFDIR: stat.S_IRWXU, stat.S_IFREG: stat.S_IRUSR}.get(stat.S_IFMT(mode), 0)
        if mode & rights != rights:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode) | rights)
    finally:
        os.close(handle)


def _seize(parent: int, name: str) -> int:
    """Open a folder and shut the guests out of it, so that emptying it comes to an end."""
    unlock(parent, name)
    folder = os.open(name, FOLDER_FLAGS, dir_fd=parent)
    try:
        os.fchown(folder, os.geteuid(), -1)
        os.fchmod(folder, 0o700)
    except OSError:
        os.close(folder)
        raise
    return folder


def _empty_until_folder(
    folder: int, trail: list[str], visit: Callable[[int, list[str], os.stat_result], None]
) -> str | None:
    with os.scandir(folder) as listing:
        for entry in listing:
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                return entry.name
            trail.append(entry.name)
            visit(folder, trail, status)
            os.unlink(trail.pop(), dir_fd=folder)
    return None
