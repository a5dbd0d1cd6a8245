"""Gets each task's tokens from the gateway, and has the keeper record its start and its end.

Either may be down, and no task waits for them. The database says what is still to do.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kbnode.tasks.neighbours import ask_gateway, ask_keeper
from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.stored_task import StoredTask
from kbvault.errors import VaultError
from kbwire.errors import Refused, WireError
from kbwire.keeper.messages import NoteLinks, RecordRun
from kbwire.tasks.counts import SpentBudgets, TaskCount

log = logging.getLogger(__name__)
_GATEWAY_PATIENCE = 120  # seconds for which the history waits for a count
_LONGEST_CALL = 7200  # after which a count is given up
_PATIENCE = 30  # seconds for which anyone waits for an attempt


class Settling:
    def __init__(self, counts_socket: Path) -> None:
        self._counts_socket = counts_socket
        self._attempts: dict[TaskQueue, asyncio.Task[None]] = {}
        self._wanted: set[TaskQueue] = set()
        self._behind: set[TaskQueue] = set()  # the last attempt left something to do
        self._failing: set[TaskQueue] = set()

    def start(self, queue: TaskQueue) -> None:
        self._wanted.add(queue)
        if queue not in self._attempts:
            self._attempts[queue] = asyncio.create_task(self._attempt(queue))

    def retry(self, queues: Collection[TaskQueue]) -> None:
        """Go on with those of `queues` that are behind, and forget all others."""
        self._behind.intersection_update(queues)
        self._failing.intersection_update(queues)
        for queue in self._behind - self._attempts.keys():
            self.start(queue)

    async def wait_for(self, queue: TaskQueue, task: StoredTask) -> StoredTask:
        """Give an ended task's figures the moment that they need, unless the last attempt failed."""

        def latest() -> StoredTask:
            return queue.store.get(task.id) or task

        def is_over() -> bool:
            return latest().recorded == "end" or queue in self._failing or queue not in self._attempts

        if not task.ended or task.is_settled:
            return task
        await queue.news.until((queue, "settled"), is_over, _PATIENCE)
        return latest()

    async def count(self, queue: TaskQueue, task: StoredTask) -> tuple[int, bool]:
        """Return a task's tokens so far, and whether they are final."""
        if not queue.description.has_gateway:
            return task.tokens, True
        count = await ask_gateway(
            self._counts_socket, f"{queue.description.volume}/{task.uid}/{task.key}", TaskCount
        )
        return count.tokens or task.tokens, count.is_final

    async def out_of_tokens(self, queue: TaskQueue) -> Collection[int]:
        """List the uids of the agents that the gateway refuses until midnight."""
        if queue.description.has_gateway:
            with suppress(VaultError):
                return (await ask_gateway(self._counts_socket, queue.description.volume, SpentBudgets)).uids
        return ()

    async def _attempt(self, queue: TaskQueue) -> None:
        try:
            while queue in self._wanted:
                self._wanted.remove(queue)
                for task_id in queue.store.unsettled_ids():
                    await self._settle(queue, task_id)
                    queue.news.tell((queue, "settled"))
            self._failing.discard(queue)
            (self._behind.add if queue.store.unsettled_ids() else self._behind.discard)(queue)
        except (VaultError, WireError, sqlite3.Error) as error:
            if queue not in self._failing:
                log.warning("the history of %s waits: %s", queue.description.name, error)
            self._failing.add(queue)
            self._behind.add(queue)
        finally:
            del self._attempts[queue]
            queue.news.tell((queue, "settled"))

    async def _settle(self, queue: TaskQueue, task_id: str) -> None:
        """The task is read again after each wait, in which it may have changed."""
        task = _current(queue, task_id)
        if task.ended and not task.is_counted:
            tokens, is_final = await self._last_count(queue, task, age=time.time() - task.ended)
            task = _current(queue, task_id)
            task.tokens, task.is_counted = tokens, is_final
            if task.recorded == "end":
                queue.store.save([task])
        if task.recorded == ("end" if task.ended else "start"):
            return
        try:
            links = await ask_keeper(
                queue.description.name, RecordRun(task.shown(), task.timeout, task.digest)
            )
        except Refused as error:  # such as an id that `task start` has used since
            log.warning("the history of %s refuses task %s: %s", queue.description.name, task.id, error)
            links = NoteLinks()
        told, task = task, _current(queue, task_id)
        task.recorded = "end" if told.ended else "start"
        if told.ended:
            task.tokens, task.is_counted = told.tokens, told.is_counted
            task.read, task.written = links.read, links.written
        queue.store.save([task])

    async def _last_count(self, queue: TaskQueue, task: StoredTask, age: float) -> tuple[int, bool]:
        try:
            tokens, is_final = await self.count(queue, task)
        except VaultError:
            if age < _GATEWAY_PATIENCE:
                raise
            tokens, is_final = task.tokens, False
        return tokens, is_final or age > _LONGEST_CALL


def _current(queue: TaskQueue, task_id: str) -> StoredTask:
    task = queue.store.get(task_id)
    assert task
    return task
