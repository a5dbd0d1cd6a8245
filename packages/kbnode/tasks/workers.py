"""Answers the workers on the VMs, as `kbwire/tasks/orders.py` describes. All that they send is hostile."""

import asyncio
import json
import logging
import random
import sqlite3
from contextlib import suppress
from typing import TypeVar

from aiohttp import web

from kbnode.tasks import files
from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.queues import Queues
from kbnode.tasks.running import Run, RunningTasks
from kbnode.tasks.settling import Settling
from kbnode.tasks.stored_task import StoredTask
from kbvault.errors import VaultError
from kbwire.records import VersionedRecord
from kbwire.services import GatewayAgent
from kbwire.tasks import MAX_RESULT_BYTES
from kbwire.tasks.orders import LOG_PIECE_BYTES, Ending, LogReceipt, Order, WorkRequest

log = logging.getLogger(__name__)
Record = TypeVar("Record", bound=VersionedRecord)
HOLD_SECONDS = 25
_UPLOADS = ("answer", "patch", "out")
_LARGEST_RECORD = 1 << 19
_RECEIVE_SECONDS = 60
_CALLS_PER_AGENT = 4  # each may hold a piece of a log in memory


class Workers:
    def __init__(self, queues: Queues, running: RunningTasks, settling: Settling) -> None:
        self._queues, self._running, self._settling = queues, running, settling
        self._calls: dict[int, list[asyncio.Task[object]]] = {}

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (caller := self._queues.at(request.remote or "")):
            raise web.HTTPForbidden(text="The task service knows no agent at this address.")
        calls, call = self._calls.setdefault(caller[1].uid, []), asyncio.current_task()
        assert call
        if len(calls) >= _CALLS_PER_AGENT:
            calls.pop(0).cancel()  # most likely a worker's that has died
        calls.append(call)
        try:
            return await self._serve(request, *caller)
        except (ConnectionError, TimeoutError, ValueError, RecursionError, web.RequestPayloadError):
            raise web.HTTPBadRequest from None
        except (VaultError, OSError, sqlite3.Error) as error:
            log.error("cannot serve %s/%s: %s", caller[0].description.name, caller[1].name, error)
            raise web.HTTPServiceUnavailable from None
        finally:
            with suppress(ValueError):
                calls.remove(call)

    async def _serve(
        self, request: web.BaseRequest, queue: TaskQueue, agent: GatewayAgent
    ) -> web.StreamResponse:
        match request.method, request.path.split("/")[1:]:
            case "POST", ["take"]:
                return await self._take(queue, agent, await _record(request, WorkRequest))
            case "GET", ["tasks", key, ("repo" | "files") as part]:
                return web.FileResponse(queue.folder / self._run(agent, key).key / part)
            case "POST", ["tasks", key, "log"]:
                self._run(agent, key)
                piece = await _body(request, LOG_PIECE_BYTES)
                return _json(_add_to_log(self._run(agent, key), int(request.query.get("offset", "")), piece))
            case "PUT", ["tasks", key, part] if part in _UPLOADS:
                # A worker sends one at a time, so the connection of an earlier one is dead.
                while earlier := self._run(agent, key).upload:
                    earlier.cancel()
                    await asyncio.wait([earlier])
                return await _store(self._run(agent, key), part, request)
            case "POST", ["tasks", key, "end"]:
                ending = await _record(request, Ending)
                await asyncio.to_thread(files.sync, queue.folder / self._run(agent, key).key / "log")
                return await self._end(self._run(agent, key), ending)
        raise web.HTTPNotFound

    def _run(self, agent: GatewayAgent, key: str) -> Run:
        if not (run := self._running.of(agent.uid)) or run.key != key:
            raise web.HTTPGone
        run.silence = 0
        return run

    async def _take(self, queue: TaskQueue, agent: GatewayAgent, asking: WorkRequest) -> web.Response:
        """A call that had to wait gets no task, since its VM may have died meanwhile: it asks again."""
        has_work = not self._running.of(agent.uid) and self._running.next_for(queue, agent)
        if has_work and agent.uid in await self._settling.out_of_tokens(queue):
            await asyncio.sleep(HOLD_SECONDS)  # or it would fail the whole queue, task after task
            return web.Response(status=204)
        if run := self._running.of(agent.uid):
            run.silence = 0
            return _json(_order(run.read(), asking))
        if task := self._running.next_for(queue, agent):
            self._running.begin(queue, task, agent, asking.boot)
            return _json(_order(task, asking))
        seconds = random.uniform(0.3, 1) * HOLD_SECONDS  # or after a restart all would ask again at once
        await queue.news.until(queue, lambda: self._running.next_for(queue, agent), seconds)
        return web.Response(status=204)

    async def _end(self, run: Run, ending: Ending) -> web.Response:
        task = run.read()
        if files.size_of(run.queue.file(task, "log")) < min(ending.log_bytes, MAX_RESULT_BYTES):
            raise web.HTTPConflict
        self._running.end(run.queue, task, ending)
        await self._settling.wait_for(run.queue, task)  # so that the next task's notes are its own
        return web.Response(status=204)


def _order(task: StoredTask, asking: WorkRequest) -> Order:
    asked = (task.prompt, task.timeout, task.resume, task.repository, task.inputs)
    return Order(task.id, task.key, *asked, is_from_earlier_boot=asking.boot != task.boot)


def _add_to_log(run: Run, offset: int, piece: bytes) -> LogReceipt:
    file = run.queue.folder / run.key / "log"
    if piece and offset == files.size_of(file) and files.has_room(run.queue.folder, len(piece)):
        file.parent.mkdir(exist_ok=True)
        with file.open("ab") as output:
            output.write(piece[: MAX_RESULT_BYTES - offset])
        run.queue.news.tell(run.key)
    return LogReceipt(files.size_of(file), run.is_cancelled)


async def _store(run: Run, part: str, request: web.BaseRequest) -> web.Response:
    folder, size = run.queue.folder / run.key, request.content_length or 0
    others = sum(files.size_of(folder / other) for other in _UPLOADS if other != part)
    if size + others > MAX_RESULT_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_RESULT_BYTES, size + others)
    run.upload = upload = asyncio.create_task(files.receive(request.content.read, size, folder / part))
    upload.add_done_callback(lambda _: setattr(run, "upload", None))
    await upload
    return web.Response(status=204)


async def _body(request: web.BaseRequest, most: int) -> bytes:
    if (size := request.content_length or 0) > most:
        raise web.HTTPRequestEntityTooLarge(most, size)
    try:
        return await asyncio.wait_for(request.content.readexactly(size), _RECEIVE_SECONDS) if size else b""
    except EOFError:
        raise web.HTTPBadRequest from None


async def _record(request: web.BaseRequest, kind: type[Record]) -> Record:
    return kind.from_dict(json.loads(await _body(request, _LARGEST_RECORD)))


def _json(record: VersionedRecord) -> web.Response:
    return web.json_response(text=record.to_json())
