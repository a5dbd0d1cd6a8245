"""Reads and replaces the user's files: through links, whole or not at all, with owner and mode kept."""

import os
import stat
from pathlib import Path

from kbvault.errors import BadRequest, VaultError
from kbvault.store.atomic import replacing


def read(path: Path, max_bytes: int) -> bytes | None:
    """Read a file, or return None if there is none."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise BadRequest(f"{path}: not a regular file. Move it aside, then try again.")
        if status.st_size > max_bytes:
            raise BadRequest(f"{path}: larger than {max_bytes // 2**20} MiB. Trim it, then try again.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise VaultError(f"{path}: cannot read it: {error.strerror}. Check it and its folder.") from None


def require_writable(path: Path) -> None:
    """Refuse a file or folder that is read-only.

    A rename would go through a read-only file, but its owner meant it to stay as it is.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & stat.S_IWUSR):
        raise VaultError(f"{target}: the file is read-only. Make it writable, then try again.")
    folder = next(parent for parent in target.parents if parent.exists())
    if not os.access(folder, os.W_OK):
        raise VaultError(f"{folder}: the folder is read-only. Make it writable, then try again.")


def replace(path: Path, expected: bytes | None, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    try:
        # These folders come to hold the clients' API keys.
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(target, content, mode=0o600) as descriptor:
            if expected is not None:
                _copy_access(target, descriptor)
            # A running client rewrites its own settings.
            if (target.read_bytes() if target.exists() else None) != expected:
                raise VaultError(f"{path}: another program has just changed it, so it was left. Try again.")
    except OSError as error:
        raise VaultError(f"{path}: cannot save it: {error.strerror}. The file is as it was.") from None


def _copy_access(source: Path, descriptor: int) -> None:
    old, new = source.stat(), os.fstat(descriptor)
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        os.fchown(descriptor, old.st_uid, old.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
