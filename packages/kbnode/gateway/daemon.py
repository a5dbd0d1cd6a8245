"""The gateway as a process."""

import asyncio
import ctypes
import json
import logging
import resource
import signal
from asyncio import constants, selector_events, sslproto
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from kbnode.gateway.callers import Callers
from kbnode.gateway.forwarding import PIECE_BYTES, upstream_session
from kbnode.gateway.ledger import Ledger
from kbnode.gateway.server import Gateway

log = logging.getLogger(__name__)

CONNECTIONS_PER_ADDRESS = 64
_M_MMAP_THRESHOLD = -3
_TICK_SECONDS = 0.25
_STOP_SECONDS = 10  # aiohttp waits twice this long for the calls under way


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


def run(settings: Path, exports: Path, state: Path) -> None:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    logging.getLogger("aiohttp.server").addFilter(_without_text)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    _shrink_buffers()
    asyncio.run(_serve(settings, exports, state))


def _shrink_buffers() -> None:
    """asyncio lets a connection hold up to 1 MiB, and has no setting for that."""
    selector_events._SelectorTransport.max_size = 2 * PIECE_BYTES  # type: ignore[attr-defined]
    sslproto.SSLProtocol.max_size = PIECE_BYTES // 2
    for direction in ("READ", "WRITE"):
        setattr(constants, f"FLOW_CONTROL_HIGH_WATER_SSL_{direction}", PIECE_BYTES >> 10)
    # Left to itself, glibc learns to keep the memory of large requests once they are freed.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 512 << 10)


def _without_text(record: logging.LogRecord) -> bool:
    """An exception's text may quote what a guest sent."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.args, record.exc_info = "a call failed: %s", (record.exc_info[0].__name__,), None
    return True


async def _serve(settings: Path, exports: Path, state: Path) -> None:
    listen = json.loads((settings / "gateway.json").read_bytes())
    callers, ledger, stopping = Callers(settings, exports), Ledger(state), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    callers.refresh()
    async with upstream_session() as session:
        gateway = Gateway(callers, ledger, session)
        server = _CappedServer(
            gateway.handle,
            access_log=None,
            auto_decompress=False,
            read_bufsize=PIECE_BYTES // 4,
            keepalive_timeout=75,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_STOP_SECONDS)
        await runner.setup()
        await web.TCPSite(runner, listen["address"], listen["port"], backlog=1024).start()
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _TICK_SECONDS)
            callers.refresh()
            gateway.cut_unwanted_calls()
            _save(ledger)
        await runner.cleanup()
        await gateway.end_calls()
    _save(ledger)


def _save(ledger: Ledger) -> None:
    try:
        ledger.save()
    except OSError as error:
        log.error("cannot save the usage: %s", error)
