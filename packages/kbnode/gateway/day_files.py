"""A workspace's counts on disk, one file a day. The event loop never waits for them."""

import asyncio
import errno
import fcntl
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from kbvault.store import state_files

KEPT_DAYS = 400
Days = dict[str, dict[str, Any]]  # by day, then by uid
T = TypeVar("T")


class DayFiles:
    """The folder is held open and locked until `close`, so root cannot unmount or copy it too early."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: int | None = None

    async def read(self, latest: int) -> Days:
        def read() -> Days:
            with suppress(FileNotFoundError):
                self._hold()
            files = sorted(self._folder.glob("*.json"))[-latest:]
            return {file.stem: state_files.load(file).get("agents", {}) for file in files}

        return await _in_own_thread(read)

    async def save(self, days: Days) -> None:
        texts = {day: state_files.as_lines([{"agents": agents}]) for day, agents in days.items()}

        def save() -> None:
            self._folder.mkdir(exist_ok=True)
            self._hold()
            for day, text in texts.items():
                if not (file := self._folder / f"{day}.json").exists():
                    for old in sorted(self._folder.glob("*.json"))[:-KEPT_DAYS]:
                        old.unlink()
                state_files.replace(file, text, durable=True)
            state_files.sync_folder(self._folder)

        await _in_own_thread(save)

    def close(self) -> None:
        if self._held is not None:
            os.close(self._held)

    def _hold(self) -> None:
        if self._held is None:
            self._held = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._held, fcntl.LOCK_SH)


async def _in_own_thread(work: Callable[[], T]) -> T:
    """Stalled folders would use up a pool of threads, which also looks up names and is joined at exit."""
    outcome = Future[T]()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError as error:
        raise OSError(errno.EAGAIN, str(error)) from None
    return await asyncio.wrap_future(outcome)
