"""Workers that outlive the request that forked them."""

import itertools
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kblab.api.errors import ApiError, failure
from kblab.api.model.scheduler import Scheduler
from kblab.api.timing import Timing
from kblab.backend import BackendError

log = logging.getLogger(__name__)


class Killed(Exception):
    """The worker died where it stood, and cleans nothing up."""


@dataclass
class Task:
    scheduler: Scheduler
    node: str
    pid: int
    type: str
    subject: str
    user: str
    started: int = field(default_factory=lambda: int(time.time()))
    ended: int | None = None
    exit_status: str | None = None
    lines: list[str] = field(default_factory=list)
    warnings: int = 0
    awaited: bool = False
    # How the next piece of work is to end, if badly.
    killed: bool = False
    doom: str | None = None

    @property
    def upid(self) -> str:
        numbers = f"{self.pid:08X}:{self.pid * 7:08X}:{self.started:08X}"
        return f"UPID:{self.node}:{numbers}:{self.type}:{self.subject}:{self.user}:"

    @property
    def succeeded(self) -> bool:
        return self.exit_status == "OK" or (self.exit_status or "").startswith("WARNINGS: ")

    def work(self, seconds: float) -> None:
        """Spend time. Every worker does so before its main effect, which is where it can be made to fail."""
        self.scheduler.sleep(seconds)
        if self.killed or self.scheduler.closing.is_set():
            raise Killed
        if self.doom:
            raise failure(self.doom)

    def warn(self, text: str) -> None:
        self.warnings += 1
        self.lines.append(f"WARN: {text}")

    def describe(self) -> dict[str, Any]:
        user, _, token = self.user.partition("!")
        return {
            "upid": self.upid,
            "node": self.node,
            "pid": self.pid,
            "pstart": self.pid * 7,
            "starttime": self.started,
            "type": self.type,
            "id": self.subject,
            "user": user,
            "tokenid": token or None,
        }


Worker = Callable[[Task], None]


class Tasks:
    def __init__(self, scheduler: Scheduler, timing: Timing) -> None:
        self.by_upid: dict[str, Task] = {}
        self.running: dict[str, Task] = {}
        self.finished = 0
        self._scheduler = scheduler
        self._timing = timing
        self._pids = itertools.count(0x1000)

    def fork(self, node: str, kind: str, subject: str, user: str, worker: Worker) -> Task:
        task = Task(self._scheduler, node, next(self._pids), kind, subject, user)
        self.by_upid[task.upid] = self.running[task.upid] = task
        threading.Thread(target=self._run, args=(task, worker), name=f"kblab-{kind}", daemon=True).start()
        return task

    def wait(self, tasks: list[Task], seconds: float | None) -> bool:
        for task in tasks:
            task.awaited = True
        self._scheduler.wake()
        return self._scheduler.wait_for(lambda: all(task.ended for task in tasks), seconds)

    def _run(self, task: Task, worker: Worker) -> None:
        with self._scheduler.turn:
            self._scheduler.wait_for(lambda: task.awaited, self._timing.task_deferral)
            self._scheduler.sleep(self._timing.task)
            task.exit_status = _exit_status(task, worker)
            task.ended = int(time.time())
            del self.running[task.upid]
            self.finished += 1
            self._scheduler.wake()


def _exit_status(task: Task, worker: Worker) -> str:
    try:
        worker(task)
    except Killed:
        return "unexpected status"
    except ApiError as error:
        text = error.reason if error.status == 500 else str(error)
    except BackendError as error:
        text = str(error)
    except Exception as error:  # a client must not poll for ever because of a fault in the lab
        log.exception("task %s crashed", task.upid)
        text = f"the lab failed: {error!r}"
    else:
        status = f"WARNINGS: {task.warnings}" if task.warnings else "OK"
        task.lines.append(f"TASK {status}")
        return status
    text = " ".join(text.splitlines())
    task.lines.append(f"TASK ERROR: {text}")
    return text
