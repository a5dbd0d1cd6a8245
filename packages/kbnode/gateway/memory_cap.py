"""The cap on the model requests that the gateway holds, for all agents together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

SMALL_BODY_BYTES = 1 << 20
MODEL_BODY_BYTES = 32 << 20
_POOL_BYTES = 48 << 20


class Pool:
    """Bytes that calls take in the order of their coming, so that a large one is not passed over for ever."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._free < size:
                self._freed.clear()
                await self._freed.wait()
            self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._freed.set()


class MemoryCap:
    """Small requests have room of their own, and so never wait behind large ones."""

    def __init__(self) -> None:
        self._small, self._large = Pool(_POOL_BYTES), Pool(_POOL_BYTES)

    def pool_for(self, size: int) -> Pool:
        return self._small if size <= SMALL_BODY_BYTES else self._large
