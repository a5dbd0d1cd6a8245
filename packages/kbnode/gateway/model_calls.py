"""One agent's calls to models: each is read, checked, admitted to the budget, sent and charged."""

import asyncio
import codecs
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from kbnode.gateway.budgets import Budgets
from kbnode.gateway.callers import Caller
from kbnode.gateway.counts import total
from kbnode.gateway.forwarding import PIECE_BYTES, UpstreamCall, request_chunks
from kbnode.gateway.ledger import Ledger
from kbnode.gateway.memory_cap import MODEL_BODY_BYTES, SMALL_BODY_BYTES, MemoryCap
from kbnode.gateway.meter import Meter
from kbnode.gateway.model_requests import ModelRequest, checked_request
from kbnode.gateway.refusal import Refusal
from kbvault.text.i18n import day_of

WAIT_SECONDS = 120  # for the agent's turn and for room
RECEIVE_SECONDS = 60  # for a guest to send a whole request, while it holds room that others may wait for
SEND_SECONDS = 120  # for an upstream to take it
_SLOW_CHECK_SECONDS = 0.02
_FREE_CALLS = ("/count_tokens", ":countTokens", "/input_tokens")


class ModelCalls:
    def __init__(self, ledger: Ledger, budgets: Budgets, memory: MemoryCap) -> None:
        self._ledger, self._budgets, self._memory = ledger, budgets, memory
        self._turn = asyncio.Lock()  # an agent has one request in memory at a time

    async def serve(
        self, caller: Caller, call: UpstreamCall, has_own_key: Callable[[], bool]
    ) -> web.StreamResponse:
        async with AsyncExitStack() as held:
            request = await self._checked(caller, call, has_own_key, held)
            day, task = day_of(time.time()), self._budgets.task_of(caller)
            payers = self._budgets.admit(caller, task, day)
            self._ledger.entry(caller, day).requests += 1
            call.headers["content-length"] = str(len(request.body))
            if call.url.partition("?")[0].endswith(_FREE_CALLS):
                return await _send(call, request, held, None)
            meter = Meter(call.service.api, request)
            # Charged in advance, so that a crash does not make the call free.
            advance, key = meter.counts, task.key if task else ""
            self._ledger.entry(caller, day).charge(advance, key)
            try:
                with self._budgets.reserving(payers, total(advance), request.most_tokens):
                    return await _send(call, request, held, meter)
            finally:
                use = self._ledger.entry(caller, day)
                use.refund(advance, key)
                if call.may_have_cost:
                    use.charge(meter.counts, key)

    async def _checked(
        self, caller: Caller, call: UpstreamCall, has_own_key: Callable[[], bool], held: AsyncExitStack
    ) -> ModelRequest:
        body = await self._receive(call.request, held)
        began = time.monotonic()
        try:
            return checked_request(
                call.service,
                call.url.partition("?")[0],
                body,
                is_restricted=caller.workspace.is_egress_restricted,
                has_own_key=has_own_key,
            )
        finally:
            del body
            # Checking holds up every other call, so one agent gets half of the time at most.
            if (took := time.monotonic() - began) > _SLOW_CHECK_SECONDS:
                await asyncio.sleep(took)

    async def _receive(self, request: web.BaseRequest, held: AsyncExitStack) -> bytearray:
        body, room = bytearray(), 0
        check_text = codecs.getincrementaldecoder("utf-8")().decode
        async with asyncio.timeout(None) as receiving:
            async for chunk in request_chunks(request, MODEL_BODY_BYTES):
                if len(body) + len(chunk) > room:
                    receiving.reschedule(None)
                    is_first = not room
                    room = request.content_length or (SMALL_BODY_BYTES if is_first else MODEL_BODY_BYTES)
                    await self._wait_for_room(room, held, is_first)
                    receiving.reschedule(asyncio.get_running_loop().time() + RECEIVE_SECONDS)
                try:
                    check_text(chunk)
                except UnicodeError:
                    raise Refusal(400, "body", "The request must be JSON in UTF-8, not compressed.") from None
                body += chunk if body else chunk.removeprefix(codecs.BOM_UTF8)
        return body

    async def _wait_for_room(self, size: int, held: AsyncExitStack, needs_turn: bool) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                if needs_turn:
                    await held.enter_async_context(self._turn)
                await held.enter_async_context(self._memory.pool_for(size).holding(size))
        except TimeoutError:
            raise Refusal(429, "concurrency", "The gateway holds too many requests. Retry.") from None


async def _send(
    call: UpstreamCall, request: ModelRequest, held: AsyncExitStack, meter: Meter | None
) -> web.StreamResponse:
    """The request's room is free once it is sent, which is long before its answer ends."""

    async def pieces() -> AsyncIterator[bytes]:
        for start in range(0, len(request.body), PIECE_BYTES):
            yield request.body[start : start + PIECE_BYTES]
        await held.aclose()

    def forget() -> None:
        request.body = b""
        with suppress(RuntimeError):  # the call has ended
            sending.reschedule(None)

    held.callback(forget)
    try:
        async with asyncio.timeout(SEND_SECONDS) as sending:
            return await call.forward(pieces(), meter)
    except TimeoutError as error:
        raise call.failure(error) from None
