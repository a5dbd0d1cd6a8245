"""The service's side of the reminder: whether a note holds the error of a command that failed."""

import asyncio
import sqlite3
import time
from contextlib import suppress
from functools import partial

from kbvault.errors import VaultError
from kbvault.index.indexer import USUAL
from kbvault.search.known_errors import ErrorMatch, match_error
from kbvault.server import wire
from kbvault.server.protocol import ToolRunner
from kbvault.store import spool
from kbvault.store.bounded import remember

_CATCH_UP_SECONDS = 0.04  # after which the index answers as it stands, since the mount may hang
_MOST_REMEMBERED = 5000
_TROUBLES = (OSError, VaultError, sqlite3.Error)  # with TimeoutError


class ErrorChecks:
    def __init__(self, runner: ToolRunner) -> None:
        self._runner, self._vault = runner, runner.indexed_vault
        self._seconds = self._vault.config.call_seconds
        self._catching_up: asyncio.Task[bool] | None = None
        # By a program's session and an error's key, oldest first.
        self._reminded: dict[tuple[str, str], None] = {}
        self._recorded: dict[tuple[str, str], None] = {}
        self._spool_file = spool.new_session_id()
        self._appending = asyncio.Lock()

    async def serve(self, session: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            data = await reader.readexactly(wire.MAX_OUTPUT_BYTES)
        except asyncio.IncompleteReadError as shorter:
            data = shorter.partial
        output = data.decode(errors="replace")
        find = partial(match_error, self._vault.database, output)
        with suppress(*_TROUBLES):
            if self._catching_up is None or self._catching_up.done():
                self._catching_up = asyncio.create_task(self._catch_up())
            catching_up = self._catching_up
            _, is_behind = await asyncio.wait([catching_up], timeout=_CATCH_UP_SECONDS)
            match = await self._runner.run(find, self._seconds)
            if match.signature is None:
                return
            error = (session, match.signature.key)
            if match.verdict == "same" and error not in self._reminded:
                with suppress(ConnectionError):  # the hook has given up, so the next one is told
                    writer.write(wire.KNOWN)
                    await writer.drain()
                    remember(self._reminded, error, None, _MOST_REMEMBERED)
            writer.close()
            if match.verdict != "same":
                if not await catching_up:
                    return  # an index that is behind cannot say that no note holds it
                match = await self._runner.run(find, self._seconds) if is_behind else match
            await self._record(error, match, output)

    async def _catch_up(self) -> bool:
        with suppress(*_TROUBLES):
            return (await self._runner.run(partial(self._vault.refresh, USUAL), self._seconds)).complete
        return False

    async def _record(self, error: tuple[str, str], match: ErrorMatch, output: str) -> None:
        if match.verdict != "same":
            self._runner.marks.add("new-error")
        if error not in self._recorded:
            remember(self._recorded, error, None, _MOST_REMEMBERED)
            async with self._appending:
                await self._runner.run(partial(self._append, match, output), self._seconds)

    def _append(self, match: ErrorMatch, output: str) -> None:
        is_kept = self._vault.settings().record_queries
        signature = spool.as_signature(match.signature, output) if is_kept else ""
        agent, now = spool.as_label(self._vault.config.agent), round(time.time(), 3)
        record = spool.SpoolRecord("error", now, agent, signature=signature, match=match.verdict)
        with self._vault.open() as vault:
            spool.append(vault, self._spool_file, [record])
