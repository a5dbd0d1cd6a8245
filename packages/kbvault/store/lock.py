"""The vault's write lock.

It is an open-file-description lock: unlike `flock`, it is the same lock on the NFS server and on its
clients, and unlike a POSIX lock it also keeps threads apart.
"""

import fcntl
import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kbvault.errors import LockTimeout
from kbvault.limits import LOCK_SECONDS
from kbvault.paths.layout import LOCK_FILE, PLATFORM_STATE
from kbvault.store.files import VaultDir

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


@contextmanager
def vault_lock(vault: VaultDir, seconds: float = LOCK_SECONDS) -> Iterator[None]:
    """Hold the lock, or raise `LockTimeout`. Read what you mean to change only once inside."""
    descriptor = _open_lock(vault)
    try:
        deadline = time.monotonic() + seconds
        while not try_lock(descriptor):
            if time.monotonic() >= deadline:
                raise LockTimeout(
                    f"Another writer has kept the vault's lock for over {seconds:.0f} s, so nothing was "
                    "changed. Try again in a minute; reading and searching still work."
                )
            # Uneven pauses, so that two busy writers do not fall into step and starve one.
            time.sleep(0.002 + os.urandom(1)[0] / 10_000)
        vault.revalidate()
        yield
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Take an exclusive lock on a file open for writing, without waiting. Closing it lets go."""
    try:
        if sys.platform == "linux":
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def is_write_locked(descriptor: int) -> bool:
    """Check whether someone else holds an exclusive lock, which only a user who may write the file can."""
    if sys.platform != "linux":
        return False
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0))
    return bool(_FLOCK.unpack(answer)[0] == fcntl.F_WRLCK)


def _open_lock(vault: VaultDir) -> int:
    try:
        return vault.open(LOCK_FILE, os.O_RDWR)
    except FileNotFoundError:
        vault.make_folder(PLATFORM_STATE)
        return vault.open(LOCK_FILE, os.O_RDWR | os.O_CREAT)
