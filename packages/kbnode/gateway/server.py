"""The gateway's decisions on each call: who may make it, and how many at once.

It logs no prompt, answer, path or key.
"""

import asyncio
import functools
import re
import time
from collections import defaultdict

import aiohttp
from aiohttp import web

from kbnode.gateway.budgets import Budgets
from kbnode.gateway.callers import Caller, Callers
from kbnode.gateway.forwarding import UpstreamCall, request_chunks
from kbnode.gateway.ledger import Ledger
from kbnode.gateway.memory_cap import MemoryCap
from kbnode.gateway.model_calls import ModelCalls
from kbnode.gateway.refusal import Refusal
from kbnode.gateway.urls import upstream_url
from kbvault.text.i18n import day_of
from kbwire.services import Upstream
from kbwire.tasks.counts import SpentBudgets

CALLS_PER_AGENT = 16
CALLS_IN_ALL = 640  # past which an agent gets one at a time
OTHER_BODY_BYTES = 1 << 30  # streamed


class Gateway:
    def __init__(
        self, callers: Callers, ledger: Ledger, budgets: Budgets, session: aiohttp.ClientSession
    ) -> None:
        self._callers, self._ledger, self._session = callers, ledger, session
        self._budgets = budgets
        self._under_way = defaultdict[str, dict[asyncio.Task[object], UpstreamCall]](dict)
        self._model_calls = defaultdict[str, ModelCalls](
            functools.partial(ModelCalls, ledger, budgets, MemoryCap())
        )

    def cut_unwanted_calls(self) -> None:
        """Cut those that are no longer allowed, and those that have neither a listener nor a count."""
        for address, calls in self._under_way.items():
            caller = self._callers.by_address.get(address)
            for task, call in calls.items():
                is_abandoned = call.request.transport is None and not call.service.api
                if is_abandoned or caller is None or call.name not in caller.workspace.services:
                    task.cancel()

    async def end_calls(self) -> None:
        """Cut the answers that are read only for their count, which charges an estimate for each."""
        tasks = [task for calls in self._under_way.values() for task in calls]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def tell_count(self, request: web.BaseRequest) -> web.Response:
        """Answer the task service, which alone reaches that socket."""
        if not (asked := re.fullmatch(r"/([\w-]+)(?:/([0-9]{1,10})/(\w+))?", request.path, re.ASCII)):
            raise web.HTTPNotFound
        volume, uid, key = asked.groups()
        try:
            async with self._ledger.using(volume):
                answer = self._budgets.count(volume, int(uid), key) if key else self._spent_in(volume)
        except Refusal:
            raise web.HTTPServiceUnavailable from None
        return web.json_response(text=answer.to_json())

    def _spent_in(self, volume: str) -> SpentBudgets:
        callers = (one for one in self._callers.by_address.values() if one.workspace.volume == volume)
        today = day_of(time.time())
        return SpentBudgets(tuple(one.agent.uid for one in callers if self._budgets.is_spent(one, today)))

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        caller = self._callers.by_address.get(request.remote or "")
        try:
            if caller is None:
                raise Refusal(403, "stranger", "The gateway knows no agent at this address.")
            if request.method == "OPTIONS":  # how `kbfleet verify` asks, with no call to the upstream
                _service(caller, request.raw_path.partition("?")[0][1:].partition("/")[0])
                return web.Response(status=204)
            async with self._ledger.using(caller.workspace.volume):
                try:
                    return await self._serve(caller, request)
                except Refusal as refusal:
                    self._ledger.entry(caller, day_of(time.time())).refusals[refusal.reason] += 1
                    raise
        except Refusal as refusal:
            retry = "true" if refusal.status in (429, 502, 503) else "false"
            return web.json_response(
                refusal.as_json(), status=refusal.status, headers={"x-should-retry": retry}
            )
        except (ConnectionError, TimeoutError, web.RequestPayloadError):
            return web.Response(status=400)  # the guest stopped sending its request

    async def _serve(self, caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        target, _, query = request.raw_path.partition("?")
        if target == "/":
            running, own = self._budgets.task_of(caller), self._ledger.recent_tokens(caller)
            volume, uid = caller.workspace.volume, caller.agent.uid
            used = self._ledger.task_tokens(volume, uid, running.key) if running else 0
            return web.json_response({"agent": caller.name, "tokens": own, "task_tokens": used})
        name, slash, path = target[1:].partition("/")
        service = _service(caller, name)
        url = upstream_url(service, request.method, slash + path, query)
        call = UpstreamCall(self._session, request, name, service, url, self._callers.key(caller, name))
        calls, task = self._under_way[caller.agent.address], asyncio.current_task()
        assert task
        if len(calls) >= CALLS_PER_AGENT:
            raise Refusal(429, "concurrency", f"An agent may have {CALLS_PER_AGENT} calls under way. Retry.")
        if calls and sum(map(len, self._under_way.values())) >= CALLS_IN_ALL:
            raise Refusal(429, "concurrency", "The gateway has too many calls under way. Retry.")
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        calls[task] = call
        try:
            if service.api:
                has_own_key = functools.cache(lambda: self._callers.has_own_key(caller, name))
                return await self._model_calls[caller.agent.address].serve(caller, call, has_own_key)
            self._ledger.entry(caller, day_of(time.time())).requests += 1
            return await call.forward(
                request_chunks(request, OTHER_BODY_BYTES) if request.body_exists else None
            )
        finally:
            del calls[task]


def _service(caller: Caller, name: str) -> Upstream:
    if (service := caller.workspace.services.get(name)) is None:
        known = ", ".join(caller.workspace.services)
        raise Refusal(403, "service", f"This workspace has no such service. It has: {known}.")
    return service
