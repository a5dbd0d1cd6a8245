"""Files of a vault, reached from its directory descriptor and never through a link.

Paths are relative to the vault, with `/` between parts; "" is the top folder. Failures are `OSError`.
"""

import ctypes
import errno
import os
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self, TypeVar

from kbvault.errors import NotANote
from kbvault.limits import MAX_DEPTH, MAX_NOTE_BYTES

TEMPORARY_PREFIX = ".kb-tmp-"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_STALE_ATTEMPTS = 5
_RECALL_SECONDS = 20.0
_T = TypeVar("_T")
_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC
# Without O_NONBLOCK, opening a FIFO would wait for its other end.
_FILE_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_NEW_FILE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _FILE_FLAGS
_RENAME_NOREPLACE = 1


class Content(NamedTuple):
    data: bytes
    status: os.stat_result


class ChangedMeanwhile(OSError):
    """A program that takes no lock changed the file between our reading and our writing it."""


def stamp(status: os.stat_result) -> str:
    """Return metadata that differs whenever the content may. The change time catches a restored mtime."""
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def split(path: str) -> tuple[str, str]:
    """Split a path into its folder and its name."""
    folder, _, name = path.rpartition("/")
    return folder, name


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


class VaultDir:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.fd = os.open(self.path, _FOLDER_FLAGS)

    def close(self) -> None:
        os.close(self.fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def revalidate(self) -> None:
        """Make an NFS client forget what it cached about the top folder, as opening any other folder does."""
        os.close(os.open(self.path, _FOLDER_FLAGS))

    @contextmanager
    def folder(self, path: str, *, create: bool = False) -> Iterator[int]:
        """Yield a descriptor of the folder, for use as `dir_fd`."""
        current = os.dup(self.fd)
        try:
            for name in path.split("/") if path else ():
                inner = _open_folder(current, _checked(name), create)
                os.close(current)
                current = inner
            yield current
        finally:
            os.close(current)

    @contextmanager
    def _place(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        if path.startswith("/"):
            raise OSError(errno.EINVAL, "not a path inside the vault", path)
        folder, name = split(path)
        _checked(name)
        with self.folder(folder, create=create) as parent:
            yield parent, name

    def open(self, path: str, flags: int = os.O_RDONLY) -> int:
        """Open a regular file, and return a descriptor that the caller closes.

        Anything else is `NotANote`.
        """
        with self._place(path) as (parent, name):
            return retry_on_eagain(lambda: _open_regular(parent, name, flags, path))

    def read(self, path: str, limit: int = MAX_NOTE_BYTES) -> Content:
        attempts_left = _STALE_ATTEMPTS
        while True:
            try:
                with self._place(path) as (parent, name):
                    return retry_on_eagain(lambda: read_at(parent, name, limit, shown=path))
            except OSError as error:
                # Over NFS, a file that another machine replaces while we read it is stale.
                attempts_left -= 1
                if error.errno != errno.ESTALE or not attempts_left:
                    raise

    def read_if_present(self, path: str) -> Content | None:
        with ignoring(_ABSENT):
            return self.read(path)
        return None

    def status(self, path: str) -> os.stat_result | None:
        """Return what is at the path, links not followed, or None."""
        with ignoring(_ABSENT), self._place(path) as (parent, name):
            return os.stat(name, dir_fd=parent, follow_symlinks=False)
        return None

    @contextmanager
    def _listing(self, path: str) -> Iterator[Iterator[os.DirEntry[str]]]:
        with self.folder(path) as shared:
            # A descriptor of its own: copies made by dup() share one position in the listing.
            own = os.open(".", _FOLDER_FLAGS, dir_fd=shared)
        try:
            with os.scandir(own) as listing:
                yield listing
        finally:
            os.close(own)

    def names(self, path: str = "") -> list[str]:
        with self._listing(path) as listing:
            return [entry.name for entry in listing]

    def entries(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """Yield each path in one folder with its status. It is streamed, since a folder may hold millions."""
        with ignoring(_ABSENT), self._listing(path) as listing:
            for entry in listing:
                try:
                    yield join(path, entry.name), entry.stat(follow_symlinks=False)
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.ESTALE):
                        raise

    def walk(
        self, top: str = "", enter: Callable[[str], bool] = lambda path: True, max_depth: int = MAX_DEPTH
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Yield every entry below `top`, a folder before its contents.

        `enter` decides on each folder before it is listed. Entries that vanish or cannot be read are skipped.
        """
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            try:
                for path, status in self.entries(folder):
                    yield path, status
                    if stat.S_ISDIR(status.st_mode) and path.count("/") < max_depth and enter(path):
                        waiting.append(path)
            except OSError as error:
                if not (is_absent(error) or (folder and error.errno in (errno.EACCES, errno.ESTALE))):
                    raise

    def make_folder(self, path: str) -> None:
        with self.folder(path, create=True):
            pass

    def write(
        self, path: str, data: bytes, *, mode: int | None = None, seen: os.stat_result | None = None
    ) -> None:
        """Replace or create the file in one step, durably, with any missing folders.

        It keeps the mode that it had, unless `mode` is given. With `seen`, the status from when it was
        read, a file that has changed since is left alone: `ChangedMeanwhile`.
        """
        with self._staged(path, data, mode) as (parent, temporary, name):
            if seen is not None:
                _require_unchanged(parent, name, seen)
            os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)

    def create(self, path: str, data: bytes) -> None:
        """Write a new file as `write` does.

        Raises `FileExistsError` if anything is at the path, however lately it came.
        """
        with self._staged(path, data, None) as (parent, temporary, name):
            if not _rename_no_replace(parent, temporary, parent, name):
                _reserve_and_rename(parent, temporary, name)

    @contextmanager
    def _staged(self, path: str, data: bytes, mode: int | None) -> Iterator[tuple[int, str, str]]:
        """Write a temporary file beside the path. Yields the folder, that file's name and the path's name."""
        with self._place(path, create=True) as (parent, name):
            temporary = TEMPORARY_PREFIX + os.urandom(8).hex()
            descriptor = os.open(temporary, _NEW_FILE_FLAGS, 0o666, dir_fd=parent)
            try:
                with open(descriptor, "wb") as file:
                    _set_mode(descriptor, parent, name, mode)
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                yield parent, temporary, name
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary, dir_fd=parent)
                raise
            os.fsync(parent)

    def rename(self, source: str, target: str) -> None:
        """Move a file or folder, over any file at `target`, making missing folders."""
        with self._place(source) as (old, old_name), self._place(target, create=True) as (new, new_name):
            os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)
            os.fsync(new)
            os.fsync(old)

    def rename_to_free(self, source: str, target: str) -> None:
        """Move a file as `rename` does, but raise `FileExistsError` if anything is at `target`."""
        with self._place(source) as (old, old_name), self._place(target, create=True) as (new, new_name):
            if not _rename_no_replace(old, old_name, new, new_name):
                # A last look must do: the keeper would record a reserved name as a note of its own.
                if self.status(target):
                    raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
                os.rename(old_name, new_name, src_dir_fd=old, dst_dir_fd=new)
            os.fsync(new)
            os.fsync(old)

    def remove_empty_folders(self, top: str) -> None:
        """Remove `top` and the folders below it, except those that hold a file or cannot be removed."""
        for path in sorted([top, *(path for path, _status in self.walk(top))], reverse=True):
            with suppress(OSError), self._place(path) as (parent, name):
                os.rmdir(name, dir_fd=parent)

    def remove(self, path: str) -> None:
        with self._place(path) as (parent, name):
            os.unlink(name, dir_fd=parent)


def retry_on_eagain(opening: Callable[[], _T]) -> _T:
    """Retry an open that would block.

    On the NFS server, a non-blocking open fails until a guest has given back its delegation.
    """
    deadline = time.monotonic() + _RECALL_SECONDS
    while True:
        try:
            return opening()
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def is_absent(error: OSError) -> bool:
    """Check whether the error means that nothing is at the path, a link on the way counting as nothing."""
    return error.errno in _ABSENT


@contextmanager
def ignoring(numbers: Container[int | None]) -> Iterator[None]:
    """Suppress an `OSError` that has one of these numbers."""
    try:
        yield
    except OSError as error:
        if error.errno not in numbers:
            raise


def read_at(parent: int, name: str, limit: int = MAX_NOTE_BYTES, *, shown: str = "") -> Content:
    with open(_open_regular(parent, name, os.O_RDONLY, shown or name), "rb") as file:
        status = os.fstat(file.fileno())
        data = b""
        if status.st_size <= limit:
            data = file.read(status.st_size + 1)
            if len(data) > status.st_size:
                data += file.read(limit + 1 - len(data))
    if max(status.st_size, len(data)) > limit:
        raise NotANote(f"{shown or name} is over the limit of {limit:,} bytes. Split it into smaller notes.")
    return Content(data, status)


def _checked(name: str) -> str:
    if name in ("", ".", "..") or "\0" in name:
        raise OSError(errno.EINVAL, "not a path inside the vault", name)
    return name


def _open_regular(parent: int, name: str, flags: int, shown: str) -> int:
    odd = NotANote(f"{shown} is not a plain file (a link, folder or pipe), so it is left alone.")
    try:
        descriptor = os.open(name, flags | _FILE_FLAGS, 0o666, dir_fd=parent)
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENXIO, errno.EISDIR):
            raise odd from None
        raise
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise odd
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _open_folder(parent: int, name: str, create: bool) -> int:
    try:
        return os.open(name, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
    with suppress(FileExistsError):
        os.mkdir(name, 0o777, dir_fd=parent)
    os.fsync(parent)
    folder = os.open(name, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=parent)
    mode = stat.S_IMODE(os.fstat(folder).st_mode)
    if _is_shared(parent) and mode & stat.S_IRWXG != stat.S_IRWXG:
        with suppress(PermissionError):
            os.fchmod(folder, mode | stat.S_IRWXG | stat.S_ISGID)
    return folder


def _is_shared(folder: int) -> bool:
    """In a setgid folder that its group may write, other users must be able to change what we make."""
    shared = stat.S_ISGID | stat.S_IWGRP
    return os.fstat(folder).st_mode & shared == shared


def _set_mode(descriptor: int, parent: int, name: str, mode: int | None) -> None:
    current = stat.S_IMODE(os.fstat(descriptor).st_mode)
    if mode is None:
        try:
            mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode & 0o666
        except FileNotFoundError:
            mode = current
        if _is_shared(parent):
            mode |= 0o660
    if mode != current:
        os.fchmod(descriptor, mode)


def _look_up_afresh(parent: int, name: str) -> None:
    """Make an NFS client ask the server which file has a name. A `stat` alone answers from its cache.

    It asks before it makes a link. A folder cannot be linked, so this always fails, and changes nothing.
    """
    with suppress(OSError):
        os.link(".", name, src_dir_fd=parent, dst_dir_fd=parent, follow_symlinks=False)


def _require_unchanged(parent: int, name: str, seen: os.stat_result) -> None:
    _look_up_afresh(parent, name)
    # Not the change time: the keeper repairs modes and owners without touching the text.
    now = os.stat(name, dir_fd=parent, follow_symlinks=False)
    if (now.st_ino, now.st_size, now.st_mtime_ns) != (seen.st_ino, seen.st_size, seen.st_mtime_ns):
        raise ChangedMeanwhile(errno.EBUSY, "another program is changing it", name)


def _rename_no_replace(old: int, source: str, new: int, target: str) -> bool:
    """Rename to a name that must be free. Returns False where the system cannot do that, as on NFS."""
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(old, os.fsencode(source), new, os.fsencode(target), _RENAME_NOREPLACE) == 0:
        return True
    number = ctypes.get_errno()
    if number in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        return False
    raise OSError(number, os.strerror(number), target)


def _reserve_and_rename(parent: int, source: str, target: str) -> None:
    """Take the name with an exclusive create, which the NFS server decides, then rename over that empty file.

    Not `link`: the keeper quarantines a file that has two names.
    """
    with open(os.open(target, _NEW_FILE_FLAGS, 0o666, dir_fd=parent), "wb") as reserved:
        inode = os.fstat(reserved.fileno()).st_ino

    def is_untouched() -> bool:
        # Opened, since NFS may answer a bare stat from its cache.
        with open(retry_on_eagain(lambda: _open_regular(parent, target, os.O_RDONLY, target)), "rb") as file:
            status = os.fstat(file.fileno())
        return (status.st_ino, status.st_size) == (inode, 0)

    if not is_untouched():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    try:
        os.rename(source, target, src_dir_fd=parent, dst_dir_fd=parent)
    except OSError:
        with suppress(OSError):
            if is_untouched():
                os.unlink(target, dir_fd=parent)
        raise
