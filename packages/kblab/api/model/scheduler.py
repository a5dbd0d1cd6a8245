"""Concurrency. One thread at a time touches the cluster, and gives up its turn only while it waits."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kblab.api.errors import failure


class Scheduler:
    """Every method needs the caller to be inside `with scheduler.turn`."""

    def __init__(self, lock_factor: float) -> None:
        self.turn = threading.Condition(threading.Lock())
        self.closing = threading.Event()
        self._lock_factor = lock_factor
        self._holders: Counter[str] = Counter()
        self._exclusive: set[str] = set()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Let the others run during a slow call. Whatever was read before may have changed after."""
        self.turn.release()
        try:
            yield
        finally:
            self.turn.acquire()

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            with self.aside():
                self.closing.wait(seconds)

    def wait_for(self, condition: Callable[[], bool], seconds: float | None) -> bool:
        self.turn.wait_for(lambda: condition() or self.closing.is_set(), seconds)
        return condition()

    def wake(self) -> None:
        self.turn.notify_all()

    @contextmanager
    def lock(
        self, complaint: str, seconds: float, *, scope: str = "", shared: bool = False
    ) -> Iterator[None]:
        """Hold one of Proxmox's locks, known within its scope by the complaint made when it cannot be had."""
        name = scope + complaint

        def free() -> bool:
            return name not in self._exclusive if shared else not self._holders[name]

        if not self.wait_for(free, seconds * self._lock_factor):
            raise failure(complaint)
        self._holders[name] += 1
        if not shared:
            self._exclusive.add(name)
        try:
            yield
        finally:
            self._holders[name] -= 1
            self._exclusive.discard(name)
            self.wake()
