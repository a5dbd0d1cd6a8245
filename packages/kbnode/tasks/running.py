"""The tasks that are running: which agent has which, and ending those whose VM does not."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.settling import Settling
from kbnode.tasks.stored_task import StoredTask
from kbvault.store import state_files
from kbwire.services import GatewayAgent
from kbwire.tasks import SILENCE_SECONDS
from kbwire.tasks.counts import RunningTask
from kbwire.tasks.orders import Ending, Outcome

log = logging.getLogger(__name__)
CANCEL_SECONDS = 10.0  # of silence, after which a cancelled task's VM is not waited for
DELIVERY_SECONDS = 600.0  # that a VM has, past a time limit or a cancellation, to send the results


@dataclass
class Run:
    """Its times count only while this service runs, so that a pause of the node ends no task."""

    queue: TaskQueue
    id: str
    key: str
    agent: str
    seconds_left: float
    is_cancelled: bool
    silence: float = 0
    upload: asyncio.Task[object] | None = None

    def read(self) -> StoredTask:
        task = self.queue.store.get(self.id)
        assert task
        return task


class RunningTasks:
    def __init__(self, published: Path, settling: Settling) -> None:
        self._published, self._settling = published, settling
        self._runs: dict[int, Run] = {}  # by the agent's uid
        self._paused_until: dict[tuple[TaskQueue, str], float] = {}

    def resume(self, queue: TaskQueue) -> None:
        """Take up what was running when the service last stopped."""
        for task in filter(None, (queue.store.get(one) for one, _ in queue.store.ids_in("running"))):
            self._follow(queue, task)
        self._settling.start(queue)

    def withdraw_the_rest(self) -> None:
        """A crash may have left the gateway with a task that has ended."""
        for file in self._published.glob("*.json"):
            if int(file.stem) not in self._runs:
                file.unlink()

    def of(self, uid: int) -> Run | None:
        return self._runs.get(uid)

    def agents_by_id(self, queue: TaskQueue) -> dict[str, str]:
        return {run.id: run.agent for run in self._runs.values() if run.queue is queue}

    def pause(self, queue: TaskQueue, agents: Iterable[str], seconds: float) -> None:
        now = time.monotonic()
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        for agent in agents:
            until = max(now + seconds, self._paused_until.get((queue, agent), 0))
            self._paused_until[queue, agent] = until if seconds else 0
        asyncio.get_running_loop().call_later(seconds, queue.news.tell, queue)

    def next_for(self, queue: TaskQueue, agent: GatewayAgent) -> StoredTask | None:
        is_paused = self._paused_until.get((queue, agent.name), 0) > time.monotonic()
        return None if is_paused or not queue.description.is_open else queue.store.next_for(agent.name)

    def begin(self, queue: TaskQueue, task: StoredTask, agent: GatewayAgent, boot: str) -> None:
        queue.begin(task, agent, boot)
        self._follow(queue, task)
        self._settling.start(queue)

    def end(self, queue: TaskQueue, task: StoredTask, ending: Ending) -> None:
        queue.end(task, ending)
        if task.began:
            self._forget(task.uid)
            self._settling.start(queue)

    def cancel(self, queue: TaskQueue, task: StoredTask) -> None:
        """A running task's VM is told at its next call, and may still send what the task has left."""
        if task.state in ("queued", "held"):
            self.end(queue, task, Ending("cancelled"))
        elif task.state == "running" and not task.is_cancelled:
            run = self._runs[task.uid]
            task.is_cancelled = True
            queue.store.save([task])
            run.is_cancelled, run.seconds_left = True, min(run.seconds_left, DELIVERY_SECONDS)

    def pass_time(self, seconds: float, queues: Collection[TaskQueue]) -> None:
        for uid, run in list(self._runs.items()):
            run.silence += seconds
            run.seconds_left -= seconds
            try:
                if run.queue not in queues:
                    self._forget(uid)
                elif ending := _overdue(run):
                    self.end(run.queue, run.read(), ending)
            except (OSError, sqlite3.Error) as error:
                log.error("cannot end task %s yet: %s", run.id, error)

    def _follow(self, queue: TaskQueue, task: StoredTask) -> None:
        seconds = DELIVERY_SECONDS + (0 if task.is_cancelled else task.timeout)
        self._runs[task.uid] = Run(queue, task.id, task.key, task.agent, seconds, task.is_cancelled)
        text = RunningTask(task.key, task.budget).to_json()
        state_files.replace(self._published / f"{task.uid}.json", text.encode())

    def _forget(self, uid: int) -> None:
        if upload := self._runs.pop(uid).upload:
            upload.cancel()
        (self._published / f"{uid}.json").unlink(missing_ok=True)


def _overdue(run: Run) -> Ending | None:
    if run.silence > (CANCEL_SECONDS if run.is_cancelled else SILENCE_SECONDS):
        outcome: Outcome = "cancelled" if run.is_cancelled else "interrupted"
        return Ending(outcome, notices=("Its VM fell silent, so it has left only the log that had arrived.",))
    if run.seconds_left < 0:
        outcome = "cancelled" if run.is_cancelled else "timed out"
        return Ending(outcome, notices=("Its VM did not send its results in time.",))
    return None
