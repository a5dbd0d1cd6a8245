"""`kb service`: one warm index for every session on the machine."""

import asyncio
import os
import signal
import socket
import time
from contextlib import suppress

from kbvault.search.indexed_vault import IndexedVault
from kbvault.server import wire
from kbvault.server.error_checks import ErrorChecks
from kbvault.server.protocol import McpConnection, ToolRunner
from kbvault.store import spool
from kbvault.store.locations import Locations
from kbvault.tools.session import RecordedSession, Session

_RETRY_SECONDS = 5


def run_service(config: Locations, listener: socket.socket) -> None:
    asyncio.run(_Service(config).run(listener))


def serve_socket(config: Locations, peer: socket.socket) -> None:
    """Serve one relay, until it leaves."""

    async def serve() -> None:
        await _Service(config).greet(*await asyncio.open_unix_connection(sock=peer))

    asyncio.run(serve())


class _Service:
    def __init__(self, config: Locations) -> None:
        self._config = config
        self._runner = ToolRunner(IndexedVault(config))
        self._error_checks = ErrorChecks(self._runner)
        self._connections: dict[McpConnection, Session] = {}

    async def run(self, listener: socket.socket) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        server = await asyncio.start_unix_server(self.greet, sock=listener)
        indexing = asyncio.create_task(self._index_once_mounted())
        await stop.wait()
        indexing.cancel()
        self._runner.is_stopping = True
        server.close()
        await self._finish_changes()
        for session in list(self._connections.values()):
            session.finish_writing()
        os._exit(0)  # at once: each relay goes on with the next service

    async def greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(ConnectionError, ValueError):
                greeting = wire.message_of(await reader.readline())
                if "failed_in" in greeting and self._is_for_us(greeting):
                    await self._error_checks.serve(str(greeting["failed_in"]), reader, writer)
                    await self._rest()
                    return
                session = self._session_for(greeting)
                writer.write(wire.ACCEPTED if session else wire.REFUSED)
                if session:
                    await self._serve(session, reader, writer)
        finally:
            writer.close()

    def _is_for_us(self, greeting: dict[str, object]) -> bool:
        return (greeting.get("version"), greeting.get("vault")) == (wire.FORMAT_VERSION, self._config.vault)

    def _session_for(self, greeting: dict[str, object]) -> Session | None:
        session_id = spool.session_of(f"{greeting.get('session')}.jsonl")
        if not self._is_for_us(greeting):
            return None
        if greeting.get("probe"):
            return Session(is_probe=True)
        return RecordedSession(self._runner.indexed_vault, session_id) if session_id else None

    async def _serve(
        self, session: Session, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def send(line: bytes) -> None:
            writer.write(line)
            await writer.drain()

        connection = McpConnection(self._runner, session, reader, send, announces_changes=True)
        self._connections[connection] = session
        try:
            await connection.serve()
        finally:
            del self._connections[connection]
            session.end()
            with suppress(TimeoutError):
                await self._runner.run(session.finish_writing, self._config.call_seconds)
            await self._rest()

    async def _index_once_mounted(self) -> None:
        """At boot the vault may not be there yet."""
        while not await self._runner.warm_up():
            await asyncio.sleep(_RETRY_SECONDS)
        await self._rest()

    async def _rest(self) -> None:
        if not self._connections:
            with suppress(TimeoutError):
                await self._runner.run(self._runner.indexed_vault.rest, self._config.call_seconds)

    async def _finish_changes(self) -> None:
        deadline = time.monotonic() + self._config.call_seconds
        while time.monotonic() < deadline and any(
            connection.owes_a_change for connection in self._connections
        ):
            await asyncio.sleep(0.01)
