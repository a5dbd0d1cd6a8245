"""Writes what a task left in $KB_OUT to a folder. A VM made the archive, so nothing in it is believed."""

import os
import shutil
import tarfile
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from kbfleet.errors import KbfleetError, UsageError
from kbfleet.util.text import printable
from kbfleet.vaults.results import LeftOut
from kbwire.tasks import MAX_FILES, MAX_RESULT_BYTES

_DEEPEST = 100
_LONGEST_NAME = 255


@dataclass(frozen=True)
class SavedFiles:
    files: tuple[str, ...]
    left_out: tuple[LeftOut, ...]


def unpack(archive: IO[bytes], folder: Path) -> SavedFiles:
    """It checks every name first, so that a refusal leaves the folder as it was."""
    try:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            members, left_out = _sorted_out(list(islice(tar, MAX_FILES + 1)))
            _require_free(folder, members)
            folder.mkdir(parents=True, exist_ok=True)
            for path, member in members.items():
                _write(tar, member, folder / path)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise KbfleetError(f"The task's VM sent a damaged archive: {printable(str(error))}.") from None
    except OSError as error:
        place = printable(str(error.filename or folder))
        raise KbfleetError(f"Cannot write {place}: {error.strerror}.", "Name another folder.") from None
    return SavedFiles(tuple(str(path) for path, member in members.items() if member.isreg()), tuple(left_out))


def _sorted_out(listed: list[tarfile.TarInfo]) -> tuple[dict[PurePosixPath, tarfile.TarInfo], list[LeftOut]]:
    if len(listed) > MAX_FILES or sum(max(0, member.size) for member in listed) > MAX_RESULT_BYTES:
        raise ValueError("it unpacks to more than a task may leave")
    members: dict[PurePosixPath, tarfile.TarInfo] = {}
    left_out = []
    for member in listed:
        path = PurePosixPath(member.name)
        if reason := _fault(member, path) or _clash(path, members):
            left_out.append(LeftOut(member.name, reason))
        else:
            members[path] = member
    return members, left_out


def _fault(member: tarfile.TarInfo, path: PurePosixPath) -> str:
    parts = path.parts
    if not (member.isreg() or member.isdir()):
        return "a link or a special file"
    if not parts or path.is_absolute() or ".." in parts or "\0" in member.name:
        return "not a path inside the folder"
    if len(parts) > _DEEPEST or any(len(os.fsencode(part)) > _LONGEST_NAME for part in parts):
        return "too long a path"
    if ".git" in ("".join(filter(str.isprintable, part)).casefold() for part in parts):
        return "part of a .git folder, from which Git would run commands"
    return ""


def _clash(path: PurePosixPath, members: dict[PurePosixPath, tarfile.TarInfo]) -> str:
    """A worker lists each folder before what it holds."""
    has_folder = len(path.parts) == 1 or (path.parent in members and members[path.parent].isdir())
    return "named twice" if path in members else "" if has_folder else "not in a folder of the archive"


def _require_free(folder: Path, members: dict[PurePosixPath, tarfile.TarInfo]) -> None:
    for path, member in members.items():
        target = folder / path
        if os.path.lexists(target) and not (member.isdir() and target.is_dir() and not target.is_symlink()):
            raise UsageError(
                f"{printable(str(target))} exists already, so nothing was written.", "Name a new folder."
            )


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    if content := tar.extractfile(member):
        mode = 0o777 if member.mode & 0o100 else 0o666
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            shutil.copyfileobj(content, file)
    else:
        target.mkdir(exist_ok=True)
