"""Enters the task service's tasks in the history, with the notes that each has read and written."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from kbnode.keeper.sandbox.history.commits import History
from kbnode.keeper.sandbox.publish.tasks import TaskLog, TaskRecord
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbvault.markdown.content_rules import secrets
from kbvault.paths import names
from kbvault.store import policy
from kbwire.keeper.messages import NoteLinks, RecordedTask, RecordRun
from kbwire.tasks import MAX_LINKS, WITHHELD
from kbwire.tasks.messages import AgentTask

_PROMPT_SECONDS = 30  # for which an agent's next task waits for this record


@dataclass
class TaskRuns:
    tasks: TaskLog
    usage: UsageLog
    history: History
    catch_up: Callable[[], None]  # brings the history up to this instant
    _last_linked: dict[str, str] = field(default_factory=dict)  # a commit, by agent

    def record(self, request: RecordRun) -> NoteLinks:
        task, title = request.task, _without_secrets(request.task.title)
        start, end = self.tasks.pair(task.id)
        if start is None:
            start = TaskRecord(task.id, "start", task.began or task.started, task.agent, title)
            self.tasks.enter(start._replace(timeout=request.timeout, digest=request.digest, queued=True))
        if task.ended and end is None:
            end = TaskRecord(task.id, "finish", task.ended, task.agent, title, task.outcome)
            end = end._replace(summary=_without_secrets(task.answer), without_vault=task.without_vault)
            end = end._replace(tokens=task.tokens, read=tuple(filter(_is_note, task.read)))
            end, _ = self.tasks.enter(end._replace(written=self._written(task.agent, start.time, task.ended)))
        with suppress(OSError):  # a full vault: the notes are drawn once there is room
            self.tasks.publish()
        return NoteLinks(end.read, end.written) if end else NoteLinks()

    def find(self, task_id: str) -> RecordedTask | None:
        start, end = self.tasks.pair(task_id)
        return RecordedTask(_described(first, end), first.digest) if (first := start or end) else None

    def listing(self, limit: int | None) -> list[AgentTask]:
        """List tasks, newest first."""
        return [_described(first, end) for first, end in self.tasks.pairs()[::-1][:limit]]

    def current(self) -> dict[str, str]:
        """Return the title of the task that each agent is at."""
        return {task.agent: task.title for task in self.tasks.unfinished()}

    def _written(self, agent: str, began: int, ended: int) -> tuple[str, ...]:
        self.usage.collect()
        self.catch_up()
        # The history counts in seconds, and two tasks may share one.
        logged = self.history.log(since=began, author=agent)
        commits = list(takewhile(lambda commit: commit.id != self._last_linked.get(agent), logged))
        if time.time() > ended + _PROMPT_SECONDS:
            commits = [commit for commit in commits if commit.time <= ended]
        if commits:
            self._last_linked[agent] = commits[0].id
        paths = (change.path for commit in commits[::-1] for change in commit.changes if change.new)
        return tuple(dict.fromkeys(paths))[:MAX_LINKS]


def _described(first: TaskRecord, end: TaskRecord | None) -> AgentTask:
    if end is None:
        state = "running" if first.timeout else "started"
        return AgentTask(first.id, first.agent, first.title, state, first.time)
    figures = (end.time, end.tokens, end.summary, end.read, end.written, end.without_vault)
    return AgentTask(first.id, first.agent, first.title, end.outcome, first.time, *figures)


def _is_note(path: str) -> bool:
    """A VM names the notes that it has read, and may name anything."""
    place = path.partition("/")[2] if names.is_platform_path(path) else path
    return not (policy.note_problem(place, None) or secrets(path))


def _without_secrets(text: str) -> str:
    found = secrets(text)
    return f"{WITHHELD} {found[0].what}.)" if found else text
