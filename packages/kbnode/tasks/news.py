"""Wakes those who wait, and stamps the changes of all queues in one order."""

import asyncio
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
ANY_CHANGE = "any change"


class News:
    def __init__(self) -> None:
        self.stamp = 0
        self._topics = WeakValueDictionary[Hashable, asyncio.Event]()

    def next_stamp(self) -> int:
        self.stamp = max(self.stamp + 1, time.time_ns() // 1000)
        return self.stamp

    def tell(self, *topics: Hashable) -> None:
        for topic in topics:
            if event := self._topics.pop(topic, None):
                event.set()

    async def until(self, topic: Hashable, look: Callable[[], T], seconds: float) -> T:
        """Return what `look` finds, as soon as it finds anything or once the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (found := look()):
                    await self._topics.setdefault(topic, asyncio.Event()).wait()
                return found
        return look()
