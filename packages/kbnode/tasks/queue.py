"""One workspace's queue: every change of a task's state, and the room that its tasks take.

No method waits for anything, so each is one step that no other request can come between.
"""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import get_args

from kbnode.tasks import files
from kbnode.tasks.news import ANY_CHANGE, News
from kbnode.tasks.store import TaskStore
from kbnode.tasks.stored_task import State, StoredTask
from kbwire.errors import Refused
from kbwire.services import GatewayAgent
from kbwire.tasks import DELETED, MAX_RESULT_BYTES, MAX_SUMMARY_CHARACTERS, MAX_WAITING
from kbwire.tasks.description import QueueDescription
from kbwire.tasks.orders import Ending, ResultPart

_NO_PROGRAM = "It is held, since its agent no longer has a program."


class TaskQueue:
    def __init__(self, folder: Path, description: QueueDescription, news: News) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.description, self.news = folder, description, news
        self.store = TaskStore(folder / "tasks.db")
        files.sync(folder, folder.parent)
        self.last_stamp = self.store.last_stamp()
        news.stamp = max(news.stamp, self.last_stamp)
        kept = self.store.keys_with_files()
        for left_by_a_crash in (one for one in folder.glob("?" * 32) if one.name not in kept):
            shutil.rmtree(left_by_a_crash)

    def file(self, task: StoredTask, part: str) -> Path:
        return self.folder / task.key / part

    def hold_orphans(self) -> None:
        """Hold the tasks that no agent can take any more, or they would be waited for in vain."""
        programs = self.description.programs
        takers = {*programs, ""} if programs else set()
        orphans = [task_id for task_id, agent in self.store.ids_in("queued") if agent not in takers]
        for page in self.store.pages(orphans):
            for task in page:
                task.notices += (_NO_PROGRAM,)
            self.change(page, "held")

    def require_taker(self, agent: str) -> None:
        name, programs = self.description.name, self.description.programs
        if not self.description.is_open:
            raise Refused(f"{name} is being moved, and takes no task.", "Try again once the move has ended.")
        if not programs or (agent and agent not in programs):
            others = f" These have one: {', '.join(programs)}." if programs else ""
            raise Refused(
                f"{name} has no agent {f'{agent!r} ' if agent else ''}with a program.{others}",
                "Set its `program`, and run `kbfleet apply`.",
            )

    def require_place(self, task: StoredTask) -> None:
        self.require_taker(task.agent)
        name, size = self.description.name, self.description.size
        if self.store.count_waiting() >= MAX_WAITING:
            raise Refused(f"{name} has {MAX_WAITING:,} waiting tasks.", "Wait for some, or cancel them.")
        if self.store.size(unfinished_only=True) + task.size > size:
            raise Refused(
                f"With this one, the unfinished tasks of {name} would take more than {size >> 20:,} MiB.",
                f"Wait for some, or raise `workspaces.{name}.task_storage`.",
            )
        files.require_room(self.folder, 0)

    def add(self, task: StoredTask) -> None:
        self.require_place(task)
        self.change([task], "queued")
        self.make_room()

    def begin(self, task: StoredTask, agent: GatewayAgent, boot: str) -> None:
        task.agent, task.uid, task.boot, task.began = agent.name, agent.uid, boot, int(time.time())
        self.change([task], "running")

    def end(self, task: StoredTask, ending: Ending) -> None:
        task.ended, task.prompt = int(time.time()), ""
        task.read, task.without_vault, task.commit = ending.read, ending.without_vault, ending.commit
        task.notices += ending.notices
        self._take_stock(task)
        inputs, task.inputs = task.inputs, {}
        self.change([task], ending.outcome)
        for part in inputs:
            self.file(task, part).unlink(missing_ok=True)
        with suppress(OSError):
            (self.folder / task.key).rmdir()
        self.make_room()

    def release(self, task_id: str) -> int:
        held = [(one, agent) for one, agent in self.store.ids_in("held") if task_id in ("", one)]
        for agent in {agent for _, agent in held}:
            self.require_taker(agent)
        for page in self.store.pages([one for one, _ in held]):
            for task in page:
                task.notices = tuple(notice for notice in task.notices if not notice.startswith("It is held"))
            self.change(page, "queued")
        return len(held)

    def change(self, tasks: Collection[StoredTask], state: State | None = None) -> None:
        """Save tasks, and tell of each state that is new."""
        for task in tasks:
            task.state = state or task.state
            if not task.changes or task.changes[-1][2] != task.state:
                task.changes += ((self.news.next_stamp(), task.agent, task.state),)
            self.news.stamp = max(self.news.stamp, task.changes[-1][0])  # another node's clock may be ahead
        self.store.save(tasks)
        self.last_stamp = self.news.stamp
        self.news.tell(ANY_CHANGE, self, *(task.key for task in tasks))

    def make_room(self) -> None:
        excess = self.store.size() - self.description.size
        while excess > 0 and (task := self.store.oldest_with_results()):
            excess -= task.size
            self.drop_results(task, "for newer ones, at the limit of `task_storage`")

    def drop_results(self, task: StoredTask, why: str) -> None:
        task.results, task.summary, task.notices = {}, "", (*task.notices, f"{DELETED} {why}.")
        self.store.save([task])
        shutil.rmtree(self.folder / task.key, ignore_errors=True)

    def _take_stock(self, task: StoredTask) -> None:
        """Note what the task has left. The log gives way to the other results, which came after it."""
        parts: tuple[ResultPart, ...] = get_args(ResultPart)
        task.results = {
            part: file.stat().st_size for part in parts if (file := self.file(task, part)).exists()
        }
        if (excess := sum(task.results.values()) - MAX_RESULT_BYTES) > 0:
            task.results["log"] -= excess
            os.truncate(self.file(task, "log"), task.results["log"])
            cap = MAX_RESULT_BYTES >> 20
            task.notices += (f"The last {excess:,} bytes of its log were cut, at the limit of {cap} MiB.",)
        files.sync(self.file(task, "log"), self.folder / task.key, self.folder)
        if "answer" in task.results:
            with self.file(task, "answer").open("rb") as answer:
                text = answer.read(4 * MAX_SUMMARY_CHARACTERS + 4).decode(errors="replace")
            is_whole = len(text) <= MAX_SUMMARY_CHARACTERS
            task.summary = text if is_whole else text[: MAX_SUMMARY_CHARACTERS - 1] + "…"
