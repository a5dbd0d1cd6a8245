"""The service's socket, which only root can reach: from each request to the code that answers it."""

import asyncio
import heapq
import logging
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from kbnode.tasks import files, submission, transfer
from kbnode.tasks.news import ANY_CHANGE, News
from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.queues import Queues
from kbnode.tasks.running import RunningTasks
from kbnode.tasks.settling import Settling
from kbnode.tasks.stored_task import StoredTask
from kbvault.errors import VaultError
from kbwire.codec import decode_request, encode_failure, encode_reply, parse_object
from kbwire.errors import Refused, WireError
from kbwire.requests import WireRequest
from kbwire.tasks import messages

log = logging.getLogger(__name__)
LONGEST_LINE = 1 << 20
_CHANGES_AT_ONCE = 500
_LONGEST_WAIT = 60
_NO_TOKENS = "It waits for midnight UTC, or for a higher `budget`: its agent has spent the tokens of today."
_REDACTED = "[purged]"


class _Call:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer, self.is_answered = reader, writer, False

    def reply(self, result: object) -> None:
        self.is_answered = True
        self.writer.write(encode_reply(result))

    def fail(self, error: Exception, hint: str) -> None:
        if not self.is_answered:
            self.writer.write(encode_failure(error, hint))


class Control:
    def __init__(self, queues: Queues, running: RunningTasks, settling: Settling, news: News) -> None:
        self._queues, self._running, self._settling, self._news = queues, running, settling, news

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = _Call(reader, writer)
        with closing(writer), suppress(ConnectionError, TimeoutError, asyncio.CancelledError):
            try:
                await self._perform(await _read_request(reader), call)
            except (VaultError, WireError) as error:
                call.fail(error, error.hint)
            except (ConnectionError, TimeoutError):
                raise
            except (OSError, ValueError, sqlite3.Error) as error:
                log.exception("a request failed")
                call.fail(
                    WireError(f"The task service failed: {error}."), "Check the node's disk, then retry."
                )
            await writer.drain()

    async def _perform(self, request: WireRequest[Any], call: _Call) -> None:
        match request:
            case messages.ListChanges():
                seconds = min(request.wait, _LONGEST_WAIT)
                call.reply(await self._news.until(ANY_CHANGE, lambda: self._changes(request), seconds))
            case messages.GetFigures():
                call.reply({name: _figures(queue) for name, queue in self._in_scope(request).items()})
            case messages.QueueRequest():
                await self._perform_on(self._queues.named(request.workspace), request, call)

    async def _perform_on(self, queue: TaskQueue, request: WireRequest[Any], call: _Call) -> None:
        match request:
            case messages.SubmitTask():
                call.reply(
                    await self._explained(queue, await submission.submit(queue, request, call.reader.read))
                )
            case messages.TakeTurn():
                call.reply(submission.take_turn(queue, request.schedule))
            case messages.GetTask():
                await self._get(queue, request.id, call)
            case messages.ListQueue():
                tasks = islice(queue.store.every(newest_first=True), request.limit)
                call.reply([task.shown() for task in tasks])
            case messages.ReadResult():
                await _read_result(queue, request, call)
            case messages.CancelTask():
                self._running.cancel(queue, _task(queue, request.id))
                call.reply(None)
            case messages.ReleaseTasks():
                call.reply(queue.release(request.id))
            case messages.PauseAgents():
                self._running.pause(queue, request.agents, request.seconds)
                call.reply(self._running.agents_by_id(queue))
            case messages.ExportQueue():
                call.reply(has_tasks := bool(queue.store.count_by_state()))
                if has_tasks:
                    await transfer.export(queue, call.writer)
            case messages.ImportQueue():
                await transfer.load(queue, call.reader, is_only_copy=request.is_only_copy)
                queue.hold_orphans()
                self._settling.start(queue)
                call.reply(len(queue.store.ids_in("held")))
            case messages.PurgeTasks():
                await _purge(queue, request.text)
                call.reply(None)
            case _:
                raise NotImplementedError(request.operation)

    async def _get(self, queue: TaskQueue, task_id: str, call: _Call) -> None:
        stamp = self._news.stamp
        if (task := queue.store.get(task_id)) is None:
            call.reply(None)
            return
        task = await self._settling.wait_for(queue, task)
        if task.state == "running":
            with suppress(VaultError):
                task.tokens, _ = await self._settling.count(queue, task)
        call.reply(messages.FoundTask(await self._explained(queue, task.shown()), stamp))
        if size := task.results.get("answer"):
            with queue.file(task, "answer").open("rb") as answer:
                await files.send(answer, size, call.writer)

    async def _explained(self, queue: TaskQueue, task: messages.AgentTask) -> messages.AgentTask:
        takers = {agent.uid for agent in queue.description.agents if task.agent in ("", agent.name)}
        if task.outcome == "queued" and takers and takers.issubset(await self._settling.out_of_tokens(queue)):
            return replace(task, notices=(*task.notices, _NO_TOKENS))
        return task

    def _in_scope(self, request: messages.QueueRequest[Any]) -> dict[str, TaskQueue]:
        name = request.workspace
        return {name: self._queues.named(name)} if name else self._queues.all()

    def _changes(self, request: messages.ListChanges) -> list[messages.StateChange]:
        found: list[messages.StateChange] = []
        for name, queue in self._in_scope(request).items():
            if queue.last_stamp > request.after:
                latest = found[-1].stamp if len(found) == _CHANGES_AT_ONCE else queue.last_stamp
                rows = queue.store.changes(request.after, latest, _CHANGES_AT_ONCE)
                found += (messages.StateChange(stamp, name, *rest) for stamp, *rest in rows)
                found = heapq.nsmallest(_CHANGES_AT_ONCE, found, key=lambda change: change.stamp)
        return found


async def _read_request(reader: asyncio.StreamReader) -> WireRequest[Any]:
    header, *lines = [await reader.readline() for _ in range(3)]
    if not (kind := messages.QueueRequest.kinds.get(operation := str(parse_object(header).get("operation")))):
        raise Refused(f"This task service cannot do {operation!r}.", "`kbfleet apply` upgrades it.")
    return decode_request(kind, iter(lines).__next__)


def _task(queue: TaskQueue, task_id: str) -> StoredTask:
    if (task := queue.store.get(task_id)) is None:
        raise Refused(f"The queue of {queue.description.name} has no task {task_id!r}.")
    return task


async def _read_result(queue: TaskQueue, request: messages.ReadResult, call: _Call) -> None:
    task = _task(queue, request.id)
    file = queue.file(task, request.part)

    def has_news() -> bool:
        return files.size_of(file) > request.offset or _task(queue, request.id).state not in (
            "queued",
            "running",
        )

    await queue.news.until(task.key, has_news, min(request.wait, _LONGEST_WAIT))
    left = max(0, files.size_of(file) - request.offset)
    size = left if request.most is None else min(left, request.most)
    call.reply(messages.ResultPiece(size, _task(queue, request.id).state not in ("queued", "running")))
    if size:
        with file.open("rb") as source:
            source.seek(request.offset)
            await files.send(source, size, call.writer)


def _figures(queue: TaskQueue) -> messages.QueueFigures:
    now = int(time.time())
    waited = max(0, now - (queue.store.first_queued_at() or now))
    return messages.QueueFigures(queue.store.count_by_state(), waited, queue.store.size())


async def _purge(queue: TaskQueue, text: str) -> None:
    for listed in queue.store.every():
        held = [queue.file(listed, part) for part, size in listed.results.items() if size]
        is_in_results = False
        with suppress(FileNotFoundError):  # its results have just gone
            is_in_results = await asyncio.to_thread(any, (files.holds(file, text.encode()) for file in held))
        task = _task(queue, listed.id)
        before = task.to_json()
        task.title, task.prompt = (words.replace(text, _REDACTED) for words in (task.title, task.prompt))
        task.notices = tuple(notice.replace(text, _REDACTED) for notice in task.notices)
        task.read, task.written = (
            tuple(p for p in paths if text not in p) for paths in (task.read, task.written)
        )
        if is_in_results:
            queue.drop_results(task, "because they held a text that was purged")
        elif task.to_json() != before:
            queue.store.save([task])
