"""Giving tasks to agents' programs. The keeper holds the record, so nothing here takes the fleet's lock."""

import codecs
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta

import stamina

from kbfleet.config.agent_key import AgentKey
from kbfleet.errors import (
    DeadlineError,
    KbfleetError,
    KeeperError,
    NotFoundError,
    PreflightError,
    SshError,
    UsageError,
)
from kbfleet.machines.guest import Guest
from kbfleet.machines.guest_tasks import TaskUnit
from kbfleet.util.digests import digest_of
from kbfleet.vaults.keeper_client import HostOf, KeeperClient, KeeperSilent
from kbvault.text.spans import span_seconds
from kbvault.text.terminal import safe_lines
from kbwire.keeper.messages import (
    AgentTask,
    GiveTask,
    KeeperRequest,
    ListTasks,
    RecordTask,
    Reply,
    TaskEntry,
)
from kbwire.programs import MAX_PROMPT_BYTES
from kbwire.services import LONGEST_TASK_DAYS
from kbwire.task_reports import MAX_SUMMARY_CHARACTERS, WITHHELD

_TITLE_CHARACTERS = 120
_LOG_BYTES = 7 << 20  # more than the runner keeps of two turns; a VM may claim any size
_POLL_SECONDS = 1.5
_CANCEL_POLLS = 5


class AgentTasks:
    """A task that fails is returned like any other: its `outcome` is `done` only if it succeeded.

    Calls may run at the same time, and one repeated with the same task id adds nothing.
    """

    def __init__(self, host_of: HostOf, guest: Callable[[str], "closing[Guest]"]) -> None:
        self._host_of = host_of
        self._guest = guest

    def run(
        self,
        workspace: str,
        agent: str,
        prompt: str,
        *,
        detach: bool = False,
        timeout: str | timedelta = "1h",
        task_id: str | None = None,
        resume: str = "",
    ) -> AgentTask:
        """Have an agent's program do a task, and wait for its end unless `detach` is set.

        A repeat with the same `task_id` runs nothing again. `resume` is the id of a task to go on from.
        """
        key = AgentKey.of(workspace, agent.removeprefix(f"{workspace}/"))
        task_id = uuid.uuid4().hex[:12] if task_id is None else task_id
        request = GiveTask(task_id, key.name, _title(prompt), _seconds(timeout), digest_of(prompt, resume))
        if resume and (earlier := self.get(workspace, resume)).agent != key.name:
            raise UsageError(f"Task {resume} was another agent's.", "Give it to the same agent.")
        if resume and earlier.outcome in ("given", "queued"):
            raise UsageError(f"Task {resume} has not started.", "Wait for it first.")
        if any(known.outcome != "given" for known in self._call(workspace, ListTasks(task_id, 1)) if task_id):
            task = self._call(workspace, request)  # which refuses the id of another task
        else:
            with self._guest(key) as guest:
                unit = TaskUnit(guest.shell, task_id)
                if not unit.has_program():
                    raise UsageError(f"{key} has no program.", "Set its `program`, and run `kbfleet apply`.")
                if (task := self._call(workspace, request)).outcome == "given":
                    unit.start(prompt, request.timeout, resume)
        return task if detach else self.wait(workspace, task_id)

    def list(self, workspace: str, *, limit: int | None = None) -> Sequence[AgentTask]:
        """List a workspace's tasks, newest first."""
        return self._call(workspace, ListTasks(limit=limit))

    def get(self, workspace: str, task_id: str) -> AgentTask:
        """Return a task as it stands now."""
        if not (task_id and (found := self._call(workspace, ListTasks(task_id)))):
            raise NotFoundError(
                f"{workspace} has no task {task_id!r}.", f"See `kbfleet task list {workspace}`."
            )
        return found[0]

    def wait(self, workspace: str, task_id: str) -> AgentTask:
        """Wait for a task's end. The keeper ends it even if its VM never does."""
        task = self.get(workspace, task_id)
        while task.ended is None:
            task = self._poll(workspace, task_id)
        # The record keeps only the start of a long answer, and none that holds a secret.
        if len(task.answer) == MAX_SUMMARY_CHARACTERS or task.answer.startswith(WITHHELD):
            with suppress(KbfleetError), self._guest(AgentKey.of(workspace, task.agent)) as guest:
                if whole := TaskUnit(guest.shell, task_id).read("answer"):
                    return replace(task, answer=whole.decode(errors="replace"))
        return task

    @stamina.retry(on=(KeeperError, SshError, DeadlineError, PreflightError), attempts=None, timeout=300)
    def _poll(self, workspace: str, task_id: str) -> AgentTask:
        """A long wait outlasts a restart of the keeper, or a break in the network."""
        time.sleep(_POLL_SECONDS)
        return self.get(workspace, task_id)

    def logs(self, workspace: str, task_id: str, *, follow: bool = False) -> Iterator[str]:
        """Yield the program's output in pieces, with nothing that a terminal would act on."""
        task, offset = self.get(workspace, task_id), 0
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with self._guest(AgentKey.of(workspace, task.agent)) as guest:
            while offset < _LOG_BYTES:
                if data := TaskUnit(guest.shell, task_id).read("log", offset):
                    offset += len(data)
                    yield safe_lines(decoder.decode(data))
                elif follow and task.ended is None:
                    task = self._poll(workspace, task_id)
                elif data is None and task.ended is not None:
                    raise NotFoundError(f"Task {task_id} has no log.", "A VM keeps those of its latest 100.")
                else:
                    return

    def cancel(self, workspace: str, task_id: str) -> AgentTask:
        """Stop a task. One that has ended is returned as it is."""
        task = self.get(workspace, task_id)
        if task.ended is None and task.outcome != "started":
            with self._guest(AgentKey.of(workspace, task.agent)) as guest:
                TaskUnit(guest.shell, task_id).cancel()
            for _ in range(_CANCEL_POLLS):  # its own report has its tokens and its notes
                if (task := self.get(workspace, task_id)).ended is not None:
                    break
                time.sleep(_POLL_SECONDS)
        if task.ended is None:
            with suppress(UsageError):  # it has just ended
                self.finish(workspace, task_id, outcome="cancelled")
        return self.get(workspace, task_id)

    def start(
        self, workspace: str, agent: str, title: str, *, task_id: str | None = None, summary: str = ""
    ) -> TaskEntry:
        """Record the start of a task.

        With no `task_id`, one is made up: pass your own if you may have to retry.
        """
        task_id = uuid.uuid4().hex[:12] if task_id is None else task_id
        return self._call(workspace, RecordTask(task_id, "start", agent, title, summary=summary))

    def finish(
        self,
        workspace: str,
        task_id: str,
        *,
        outcome: str = "done",
        summary: str = "",
        agent: str = "",
        title: str = "",
    ) -> TaskEntry:
        """Record the end of a task.

        `agent` and `title` are needed only for a task whose start was not recorded.
        """
        return self._call(workspace, RecordTask(task_id, "finish", agent, title, outcome, summary))

    @stamina.retry(on=(KeeperSilent, SshError), attempts=3, timeout=None, wait_initial=1.0)
    def _call(self, workspace: str, request: KeeperRequest[Reply]) -> Reply:
        return KeeperClient(self._host_of(workspace), workspace).call(request)


def _title(prompt: str) -> str:
    """Check a prompt, and return its first line."""
    if not prompt.strip():
        raise UsageError("The prompt is empty.", "Say what the agent should do.")
    if len(prompt.encode(errors="replace")) > MAX_PROMPT_BYTES:
        raise UsageError(
            f"The prompt is over the limit of {MAX_PROMPT_BYTES:,} bytes.",
            "Put the rest in a note, and name it.",
        )
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in prompt):
        raise UsageError("The prompt is not text in UTF-8.", "Save it as UTF-8.")
    line = prompt.strip().splitlines()[0]
    start = line[:_TITLE_CHARACTERS]
    return line if start == line else (start.rpartition(" ")[0] or start) + "…"


def _seconds(timeout: str | timedelta) -> int:
    seconds = int(timeout.total_seconds()) if isinstance(timeout, timedelta) else span_seconds(timeout)
    if not seconds or not 0 < seconds <= LONGEST_TASK_DAYS * 86400:
        raise UsageError(
            f"{str(timeout)!r} cannot be a time limit.", f"Write 90s, 30m or 2h, up to {LONGEST_TASK_DAYS}d."
        )
    return seconds
