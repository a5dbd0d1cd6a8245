"""`kb serve` with no service: this process holds the index."""

import asyncio
import os
import select
import signal
import threading
from contextlib import suppress

from kbvault.search.indexed_vault import IndexedVault
from kbvault.server import wire
from kbvault.server.protocol import McpConnection, ToolRunner
from kbvault.store import spool
from kbvault.store.locations import Locations, is_probe
from kbvault.tools.session import RecordedSession, Session


def serve_stdio(config: Locations) -> None:
    asyncio.run(_serve(IndexedVault(config)))


async def _serve(indexed_vault: IndexedVault) -> None:
    output = os.dup(1)
    os.dup2(2, 1)  # a stray print must not reach the client

    async def send(line: bytes) -> None:
        wire.write_all(output, line)

    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader()
    threading.Thread(target=_read_input, args=(loop, reader), name="input", daemon=True).start()
    session = Session(is_probe=True) if is_probe() else RecordedSession(indexed_vault, spool.new_session_id())
    serving = asyncio.create_task(McpConnection(ToolRunner(indexed_vault), session, reader, send).serve())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, serving.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:
        session.end()
        session.finish_writing()
        indexed_vault.stop_semantic()


def _read_input(loop: asyncio.AbstractEventLoop, reader: asyncio.StreamReader) -> None:
    """A thread, since the loop itself can watch a pipe but not a file."""
    with suppress(RuntimeError):  # the loop has closed
        with suppress(OSError):
            while select.select([0], [], []) and (data := os.read(0, 65536)):
                loop.call_soon_threadsafe(reader.feed_data, data)
        loop.call_soon_threadsafe(reader.feed_eof)
