"""Threads for tool calls. One stuck on a dead mount cannot be stopped, so it is left behind."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

MAX_THREADS = 32
T = TypeVar("T")


class Workers:
    """Unlike the standard pool's, these threads do not keep the process from ending."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._threads = 0

    async def run(self, function: Callable[[], T], seconds: float) -> T:
        """Raises `TimeoutError` at the deadline. A job that has not started by then never does."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def settle(how: Callable[[], None]) -> None:
            if not future.done():
                how()

        def job() -> None:
            if future.done():
                return
            try:
                outcome = partial(future.set_result, function())
            except Exception as error:
                outcome = partial(future.set_exception, error)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(settle, outcome)

        if not self._idle.acquire(blocking=False) and self._threads < MAX_THREADS:
            self._threads += 1
            threading.Thread(target=self._work, name="tool", daemon=True).start()
        self._jobs.put(job)
        async with asyncio.timeout(seconds):
            return await future

    def _work(self) -> None:
        while True:
            self._jobs.get()()
            if self._jobs.empty():
                self._idle.release()
