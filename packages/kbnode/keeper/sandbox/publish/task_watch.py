"""Follows the tasks that the platform gave, from the reports of their VMs, and records how each ends."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from kbnode.keeper.sandbox.history.commits import History
from kbnode.keeper.sandbox.publish.tasks import TaskLog, TaskRecord
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbvault.errors import NotANote
from kbvault.markdown.content_rules import secrets
from kbvault.paths import layout
from kbvault.store.files import VaultDir, split
from kbwire import task_reports
from kbwire.errors import Refused
from kbwire.keeper.messages import AgentTask, GiveTask, ListTasks
from kbwire.task_reports import TaskReport

MOST_UNFINISHED = 20  # tasks of one agent
MOST_LINKS = 50


class _Heard(NamedTuple):
    report: TaskReport
    time: float  # by the node's clock


@dataclass
class TaskWatch:
    workspace: Workspace
    vault: VaultDir
    timings: Timings
    tasks: TaskLog
    usage: UsageLog
    history: History
    catch_up: Callable[[], None]  # brings the history up to this instant

    def __post_init__(self) -> None:
        self._started = time.time()
        self._heard: dict[str, _Heard] = {}
        self._listen()

    def give(self, request: GiveTask) -> AgentTask:
        """Record a task's start. A repeat of the same request adds nothing."""
        now = int(time.time())
        ahead = [task for task in self.tasks.unfinished() if task.agent == request.agent]
        if len(ahead) >= MOST_UNFINISHED and request.id not in [task.id for task in ahead]:
            raise Refused(
                f"{request.agent} has {len(ahead)} unfinished tasks.", "Wait for one, or cancel it."
            )
        title = _without_secrets(request.title)
        start = TaskRecord(request.id, "start", now, request.agent, title, timeout=request.timeout)
        self.tasks.add(start._replace(digest=request.digest))
        return self.listing(ListTasks(request.id))[0]

    def listing(self, request: ListTasks) -> list[AgentTask]:
        """List tasks, newest first."""
        return [
            self._describe(start, end) for start, end in self.tasks.pairs(request.id)[::-1][: request.limit]
        ]

    def current(self) -> dict[str, str]:
        """Return the title of the task that each agent is at."""
        unfinished = sorted(
            self.tasks.unfinished(), key=lambda task: (self._state(task) == "running", -task.time)
        )
        return {task.agent: task.title for task in unfinished}

    def turn(self) -> None:
        self._listen()
        for task in self.tasks.unfinished():
            heard = self._heard.get(task.id)
            last_sign = max(task.time, self._started, heard.time if heard else 0)
            if heard and heard.report.state in task_reports.OUTCOMES:
                self._finish(task, heard.report.state, heard.report.summary)
            elif time.time() - last_sign > self.timings.task_silence:
                self._finish(task, "interrupted", "")
            elif time.time() > task.time + task.timeout and time.time() > self._latest_end(task):
                self._finish(task, "timed out", "")

    def _listen(self) -> None:
        """Read the reports, and remove those that no unfinished task of their owner's accounts for."""
        files = [
            (path, status)
            for path, status in self.vault.entries(layout.SPOOL_FOLDER)
            if task_reports.is_report_name(split(path)[1]) and stat.S_ISREG(status.st_mode)
        ]
        # After the listing, so that the task of every report in it is known.
        expected = {report_path(task.id): task for task in self.tasks.unfinished()}
        self._heard = {task.id: self._heard[task.id] for task in expected.values() if task.id in self._heard}
        for path, status in files:
            with suppress(OSError, NotANote):
                if not ((task := expected.get(path)) and self._read(task, path, status)):
                    self.vault.remove(path)

    def _read(self, task: TaskRecord, path: str, listed: os.stat_result) -> bool:
        """False if the file is not that agent's report. One that is half written is read the next time."""
        if listed.st_size > task_reports.MAX_BYTES:
            return False
        data, status = self.vault.read(path, task_reports.MAX_BYTES)
        if self.workspace.agent_with(status.st_uid) != task.agent or status.st_nlink > 1:
            return False
        if (report := task_reports.parse_report(data)) and report.id == task.id:
            self._heard[task.id] = _Heard(report, status.st_ctime)
        return True

    def _latest_end(self, task: TaskRecord) -> float:
        """A task may wait for any that was unfinished beside it, but its VM cannot keep it open for ever."""
        beside = (
            start.timeout + self.timings.task_silence
            for start, end in self.tasks.pairs()
            if start.agent == task.agent and start.timeout and (end is None or end.time >= task.time)
        )
        return task.time + sum(beside)

    def _finish(self, task: TaskRecord, outcome: str, summary: str) -> None:
        end = TaskRecord(task.id, "finish", int(time.time()), task.agent, task.title, outcome)
        if (heard := self._heard.get(task.id)) and heard.report.seconds is not None:
            read, written = self._notes(task.agent, max(task.time, int(heard.time) - heard.report.seconds))
            end = end._replace(tokens=heard.report.tokens, read=read, written=written)
            end = end._replace(without_vault=heard.report.without_vault)
        with suppress(Refused):  # the operator has just ended it
            self.tasks.add(end._replace(summary=_without_secrets(summary)))
        with suppress(OSError):
            self.vault.remove(report_path(task.id))

    def _notes(self, agent: str, since: int) -> tuple[tuple[str, ...], ...]:
        """The notes that an agent says it has read, and those that the history says it has written."""
        self.usage.collect()
        self.catch_up()
        read = [use.path for use in self.usage.records(since) if (use.agent, use.event) == (agent, "read")]
        commits = reversed(self.history.log(since=since, author=agent))
        written = [change.path for commit in commits for change in commit.changes if change.new]
        return tuple(tuple(dict.fromkeys(paths))[:MOST_LINKS] for paths in (read, written))

    def _state(self, start: TaskRecord) -> str:
        if heard := self._heard.get(start.id):
            return "queued" if heard.report.state == "queued" else "running"
        return "given" if start.timeout else "started"

    def _describe(self, start: TaskRecord, end: TaskRecord | None) -> AgentTask:
        if end is None:
            return AgentTask(start.id, start.agent, start.title, self._state(start), start.time)
        figures = (end.time, end.tokens, end.summary, end.read, end.written, end.without_vault)
        return AgentTask(start.id, start.agent, start.title, end.outcome, start.time, *figures)


def _without_secrets(text: str) -> str:
    found = secrets(text)
    return f"{task_reports.WITHHELD} {found[0].what}.)" if found else text


def report_path(task_id: str) -> str:
    return f"{layout.SPOOL_FOLDER}/{task_reports.report_name(task_id)}"
