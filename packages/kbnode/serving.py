"""What the node's two HTTP services share: a server that hostile clients cannot exhaust."""

import asyncio
import logging
import resource
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web, web_protocol

CONNECTIONS_PER_ADDRESS = 64


class _CappedServer(web.Server):
    """Idle connections must not use up the descriptors that other agents need."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._addresses: dict[web.RequestHandler, str] = {}
        self._counts = Counter[str]()

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._addresses[handler] = address = (transport.get_extra_info("peername") or [""])[0]
        self._counts[address] += 1
        transport.set_write_buffer_limits(high=0)  # the kernel's buffer is enough
        if self._counts[address] > CONNECTIONS_PER_ADDRESS:
            transport.abort()

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._counts -= Counter([self._addresses.pop(handler, "")])


def prepare_process() -> None:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    logging.getLogger("aiohttp.server").addFilter(_without_text)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def set_on_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


async def listen(
    handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    place: dict[str, Any],
    *,
    buffer_bytes: int,
    stop_seconds: float,
    most_headers: int,
    longest_header: int,
) -> web.ServerRunner:
    """Serve at the `address` and `port` of `place`. A stop waits for up to twice `stop_seconds`."""
    # aiohttp holds 32 pipelined requests for each connection, and has no setting for that.
    vars(web_protocol)["MAX_MSG_QUEUE_SIZE"] = 2
    server = _CappedServer(
        handle,
        max_headers=most_headers,
        max_field_size=longest_header,
        access_log=None,
        auto_decompress=False,
        read_bufsize=buffer_bytes,
        keepalive_timeout=75,
    )
    runner = web.ServerRunner(server, shutdown_timeout=stop_seconds)
    await runner.setup()
    await web.TCPSite(runner, place["address"], place["port"], backlog=1024).start()
    return runner


def _without_text(record: logging.LogRecord) -> bool:
    """An exception's text may quote what a guest sent."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.args, record.exc_info = "a call failed: %s", (record.exc_info[0].__name__,), None
    return True
