"""Gathers what a task has left into its record: `answer`, `patch` and `out`."""

import os
import stat
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from kbguest.tasks.folders import TaskFolders
from kbguest.tasks.repository import Checkout, StepFailed
from kbwire.tasks import MAX_FILES, MAX_RESULT_BYTES

PARTS = ("answer", "patch", "out")  # in the order in which they get room
_GIT_SECONDS = 400
_NAMES = {"answer": "answer", "patch": "patch", "out": "$KB_OUT"}


class TaskResults:
    def __init__(self, folders: TaskFolders) -> None:
        self._folders, self._room = folders, MAX_RESULT_BYTES
        self.commit = ""
        self.notices: list[str] = []
        self.are_whole = True

    def gather(self) -> None:
        for part, make in zip(PARTS, (None, self._write_patch, self._pack), strict=True):
            file = self._folders.record / part
            try:
                if make:
                    make(file)
                if file.exists():
                    self._keep(file)
            except (StepFailed, OSError) as error:
                file.unlink(missing_ok=True)
                self.notices.append(f"Its {_NAMES[part]} was not kept. {str(error).rstrip('.')}.")
                self.are_whole = False

    def _keep(self, file: Path) -> None:
        self._require_room(size := file.stat().st_size)
        self._room -= size
        with file.open("rb") as kept:
            os.fsync(kept.fileno())

    def _require_room(self, size: int) -> None:
        if size > self._room:
            raise StepFailed(f"With its {size:,} bytes, the results would pass {MAX_RESULT_BYTES >> 20} MiB")

    def _write_patch(self, file: Path) -> None:
        if self._folders.base.is_dir():
            deadline = time.monotonic() + _GIT_SECONDS
            checkout = Checkout(self._folders.work, self._folders.base, lambda: time.monotonic() > deadline)
            self.commit = checkout.write_patch(file)
            if names := checkout.filled_submodules():
                self.notices.append(f"Its patch has nothing of the submodules {', '.join(names)}.")

    def _pack(self, file: Path) -> None:
        out = self._folders.out
        entries = dict(_entries(out)) if out.is_dir() else {}
        kept = {
            path: one
            for path, one in entries.items()
            if stat.S_ISREG(one.st_mode) or stat.S_ISDIR(one.st_mode)
        }
        if others := [path.relative_to(out) for path in entries if path not in kept]:
            self.notices.append(
                f"$KB_OUT takes no link or special file: {len(others):,} left out, such as {others[0]}."
            )
        if len(kept) > MAX_FILES:
            raise StepFailed(f"It has more than {MAX_FILES:,} files")
        self._require_room(sum(one.st_size for one in kept.values() if stat.S_ISREG(one.st_mode)))
        if kept:
            with tarfile.open(file, "w", format=tarfile.GNU_FORMAT, dereference=True) as tar:
                for path in kept:
                    tar.add(path, str(path.relative_to(out)), recursive=False)


def _entries(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=refuse):
        yield from ((path, path.lstat()) for path in map(Path(parent).joinpath, sorted(folders + files)))
