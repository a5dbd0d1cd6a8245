"""The tools over MCP, for one client on a stream of lines."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, cast

import anyio.to_thread
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from kbvault import __version__
from kbvault.errors import BadRequest
from kbvault.index.indexer import NONE
from kbvault.index.parsing import collect_garbage_less_often
from kbvault.search.indexed_vault import IndexedVault
from kbvault.server import wire
from kbvault.server.task_marks import TaskMarks
from kbvault.tools.call import Answer, Call
from kbvault.tools.registry import INSTRUCTIONS, TOOLS, Tool
from kbvault.tools.run import run_tool, tool_named
from kbvault.tools.session import Session

_log = logging.getLogger(__name__)
_SILENT = (
    "The vault has not answered for {seconds:.0f} s: its server may be down or restarting. "
    "Try again in a minute."
)
_UNSURE = " This change may yet be made, whole: read the note before you retry."
_BROKEN = "The vault server failed on this call, and logged why. Try another way, and tell the operator."

_MAX_THREADS = 32

T = TypeVar("T")
Send = Callable[[bytes], Awaitable[None]]


def tool_list() -> list[types.Tool]:
    return [
        types.Tool(
            name=tool.name,
            description=tool.description,
            input_schema=tool.input_schema(),
            annotations=_annotations(tool),
        )
        for tool in TOOLS.values()
    ]


def _annotations(tool: Tool) -> types.ToolAnnotations:
    hints = types.ToolAnnotations(read_only_hint=tool.read_only, open_world_hint=False)
    if not tool.read_only:  # MCP gives these two no meaning otherwise
        hints.destructive_hint, hints.idempotent_hint = not tool.only_adds, tool.idempotent
    return hints


class ToolRunner:
    """What the connections of one process share."""

    def __init__(self, indexed_vault: IndexedVault) -> None:
        self.indexed_vault = indexed_vault
        self.marks = TaskMarks(indexed_vault.config)
        self._threads = threading.Semaphore(_MAX_THREADS)
        self.is_stopping = False
        collect_garbage_less_often()

    async def run(self, function: Callable[[], T], seconds: float) -> T:
        """Run a function in a thread. Raises `TimeoutError` at the deadline, and never starts it after that.

        A thread that is stuck on a dead mount cannot be stopped. It is left behind, and keeps its place.
        """
        deadline = time.monotonic() + seconds

        def job() -> T:
            if not self._threads.acquire(timeout=max(0, deadline - time.monotonic())):
                raise TimeoutError
            try:
                return function()
            finally:
                self._threads.release()

        async with asyncio.timeout(seconds):
            return await anyio.to_thread.run_sync(job, abandon_on_cancel=True)

    async def warm_up(self) -> bool:
        """Start catching up before anyone asks. Whatever fails here fails again, aloud, on the first call."""

        def prepare() -> None:
            for tool in TOOLS.values():
                import_module(tool.module)
            self.indexed_vault.refresh(NONE)
            self.indexed_vault.semantic()

        with suppress(Exception):
            await self.run(prepare, self.indexed_vault.config.call_seconds)
            return True
        return False


class McpConnection:
    def __init__(
        self,
        runner: ToolRunner,
        session: Session,
        reader: asyncio.StreamReader,
        send: Send,
        *,
        announces_changes: bool = False,
    ) -> None:
        self._runner, self._session, self._reader, self._send = runner, session, reader, send
        self._pending = wire.OpenRequests()
        self._all_answered = asyncio.Event()
        self._one_change = asyncio.Lock()  # changes sent together are made in their order
        self._begun: set[object] = set()
        self._warming: asyncio.Task[bool] | None = None
        self._announces_changes = announces_changes

    @property
    def owes_a_change(self) -> bool:
        """Whether a change has begun whose answer is not yet sent."""
        return not self._begun.isdisjoint(self._pending.requests)

    async def serve(self) -> None:
        server = Server(
            "kb",
            version=__version__,
            instructions=INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        server.middleware.clear()  # its tracing, which nothing collects
        # The SDK needs only lines to iterate over, and `write` and `flush`.
        async with stdio_server(cast(Any, self._lines()), cast(Any, self)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def write(self, text: str) -> None:
        line = text.encode()
        with suppress(ConnectionError):
            await self._send(line)
        self._pending.answered(line)
        self._begun.intersection_update(self._pending.requests)
        if not self._pending.requests:
            self._all_answered.set()

    async def flush(self) -> None:
        """Do nothing, since `write` holds nothing back."""

    async def _lines(self) -> AsyncIterator[str]:
        buffer, is_open = wire.LineBuffer(), True
        while is_open:
            data = await self._read()
            is_open = bool(data)
            for line in buffer.feed(data or b"\n"):
                if isinstance(message := wire.read_request(line), bytes):
                    with suppress(ConnectionError):
                        await self._send(message)
                else:
                    self._pending.asked(message, line)
                    yield line.decode("utf-8-sig")
        # The SDK drops calls under way when its input ends, as it does in `printf ... | kb serve`.
        if self._pending.requests:
            self._all_answered.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._all_answered.wait(), self._runner.indexed_vault.config.call_seconds + 1
                )

    async def _read(self) -> bytes:
        try:
            return await self._reader.read(65536)
        except ConnectionError:
            return b""

    async def _list_tools(self, context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        self._meet(context)
        # After the answer has gone: indexing competes with it for the interpreter.
        if not self._session.is_probe:
            self._runner.marks.add("connected")
            asyncio.get_running_loop().call_later(0.02, self._start_warming)
        return types.ListToolsResult(tools=tool_list())

    def _start_warming(self) -> None:
        self._warming = self._warming or asyncio.create_task(self._runner.warm_up())

    def _meet(self, context: ServerRequestContext[Any]) -> None:
        if client := context.session.client_params:
            self._session.client = client.client_info.name

    async def _call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        self._meet(context)
        try:
            tool = tool_named(params.name)
        except BadRequest as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        seconds = self._runner.indexed_vault.config.call_seconds
        call = Call(self._runner.indexed_vault, self._session, deadline=time.monotonic() + seconds)
        if not tool.read_only:
            async with self._one_change:
                await self._begin_change(context.request_id)
                answer = await self._run(call, params, _UNSURE)
        else:
            answer = await self._run(call, params)
        if not self._session.is_probe:
            self._runner.marks.add_call(tool, params.arguments or {}, answer)
        content: list[Any] = [types.TextContent(type="text", text=answer.text)]
        return types.CallToolResult(content=content, is_error=answer.is_error)

    async def _begin_change(self, request_id: object) -> None:
        if self._runner.is_stopping:
            await asyncio.Event().wait()  # the relay sends it again, to the next service
        self._begun.add(request_id)
        if self._announces_changes:
            await self._send(wire.BEGUN + wire.line_of(request_id))

    async def _run(self, call: Call, params: types.CallToolRequestParams, if_silent: str = "") -> Answer:
        job = partial(run_tool, call, params.name, params.arguments or {})
        try:
            return await self._runner.run(job, call.deadline - time.monotonic())
        except asyncio.CancelledError:
            call.is_cancelled = True  # its thread may be waiting for the lock, and cannot be interrupted
            raise
        except TimeoutError:
            text = _SILENT.format(seconds=call.indexed_vault.config.call_seconds) + if_silent
        except Exception:
            _log.exception("%s failed", params.name)
            text = _BROKEN
        return Answer(text, outcome="failed", is_outage=True)
