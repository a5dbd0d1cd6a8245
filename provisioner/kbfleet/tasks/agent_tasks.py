"""`Fleet.tasks`. The node's task service holds the record, so nothing here takes the fleet's lock."""

import codecs
import io
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import IO

import stamina

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.config.task_values import time_limit
from kbfleet.errors import KbfleetError, KeeperError, NotFoundError, SshError, UsageError
from kbfleet.machines.guest import Guest
from kbfleet.machines.protocols import Machines
from kbfleet.tasks.events import LISTEN_SECONDS, TaskEvent, read_events
from kbfleet.tasks.old_tasks import read_from_vm
from kbfleet.tasks.out_folder import SavedFiles, unpack
from kbfleet.tasks.routing import QueueRouter, patiently
from kbfleet.tasks.submission import WantedTask
from kbfleet.tasks.waiting import SharedListener
from kbfleet.vaults.keeper_client import HostOf, KeeperClient, KeeperSilent, NoQueue, QueueClient
from kbvault.text.terminal import safe_lines
from kbwire.keeper.messages import FindTask, KeeperRequest, ListTasks, RecordTask, TaskEntry
from kbwire.requests import Reply
from kbwire.tasks import DELETED, ID, MAX_SUMMARY_CHARACTERS, WITHHELD
from kbwire.tasks.messages import (
    AgentTask,
    CancelTask,
    FoundTask,
    GetTask,
    ListChanges,
    ListQueue,
    PauseAgents,
    QueueRequest,
    ReadResult,
    ReleaseTasks,
    ResultPiece,
    StateChange,
)
from kbwire.tasks.orders import ResultPart

_POLL_SECONDS = 1.5  # for a task that is run by other means, of which only the keeper knows
_LOG_PIECE_BYTES = 4 << 20
_LOG_WAIT_SECONDS = 10


class AgentTasks:
    """A task that fails is returned like any other: its `outcome` is `done` only if it succeeded.

    Calls may run at the same time, and one repeated with the same task id adds nothing.
    """

    def __init__(
        self,
        config: Callable[[], FleetConfig],
        machines: Callable[[], Machines],
        host_of: HostOf,
        guest: Callable[[str], "closing[Guest]"],
    ) -> None:
        self._config, self._host_of, self._guest = config, host_of, guest
        self._router = QueueRouter(config, machines, host_of)
        self._listeners: dict[str, SharedListener] = {}

    def run(
        self,
        workspace: str,
        agent: str | None = None,
        prompt: str | None = None,
        *,
        detach: bool = False,
        timeout: str | timedelta = "1h",
        task_id: str | None = None,
        resume: str = "",
        repo: str | Path = "",
        files: Sequence[str | Path] = (),
        budget: int | None = None,
    ) -> AgentTask:
        """Queue a task for an agent's program, and wait for its end unless `detach` is set.

        With no `agent`, as in `run(workspace, prompt)`, the first that is free takes it.
        A repeat with the same `task_id` runs nothing again. `resume` is the id of a task to go on from.
        `repo` is a checkout, PATH@REF or SERVICE:PATH[@REF]. `budget` is in tokens.
        """
        config, agent = self._config(), (agent or "").removeprefix(f"{workspace}/")
        if prompt is None:
            if agent and config.declares(f"{workspace}/{agent}"):
                raise UsageError(f"{agent} is an agent, and there is no prompt.", "Say what it should do.")
            agent, prompt = "", agent
        task_id = uuid.uuid4().hex[:12] if task_id is None else task_id
        paths = [Path(files)] if isinstance(files, str | Path) else [Path(one) for one in files]
        wanted = WantedTask(workspace, task_id, agent, prompt, timeout, resume, budget, str(repo), paths)
        with tempfile.TemporaryFile() as body:
            request = wanted.request(config, body)
            try:
                task = self._router.ask(workspace, lambda client: client.upload(request, body))
            except NoQueue:
                self._ask_keeper(workspace, ListTasks(1))  # which may know of a better cause
                raise UsageError(
                    f"No agent of {workspace} has a program.", "Set its `program`, and run `kbfleet apply`."
                ) from None
        return task if detach else self.wait(workspace, task_id)

    def list(self, workspace: str, *, limit: int | None = None) -> Sequence[AgentTask]:
        """List a workspace's tasks, newest first. Each has only the first 4,000 characters of its answer."""
        queued: Sequence[AgentTask] = ()
        with suppress(NoQueue):
            queued = self._ask(ListQueue(workspace, limit))
        ids = {task.id for task in queued}
        recorded = [task for task in self._ask_keeper(workspace, ListTasks(limit)) if task.id not in ids]
        return sorted([*queued, *recorded], key=lambda task: -task.started)[:limit]

    def get(self, workspace: str, task_id: str) -> AgentTask:
        """Return a task as it stands now, with its whole answer."""
        found = self._find(workspace, task_id)
        return found.task if found else self._recorded(workspace, task_id)

    def wait(self, workspace: str, task_id: str) -> AgentTask:
        """Wait for a task's end. The node ends it even if its VM never does."""
        found = self._find(workspace, task_id)
        while found and found.task.ended is None:
            if found.task.outcome == "held":
                advice = f"Run `kbfleet task release {workspace} {task_id}`, or cancel it."
                raise UsageError(f"Task {task_id} will not run. {found.task.notices[-1]}", advice)
            node = self._router.node_of(workspace)
            listener = self._listeners.setdefault(node, SharedListener(partial(self._listen, node)))
            with suppress(KeeperError, SshError):  # the next call tries for longer
                listener.await_change(workspace, task_id, found.stamp)
            found = self._find_again(workspace, task_id)
        if found:
            return found.task
        keeper = KeeperClient(self._host_of(workspace), workspace)
        while (known := patiently(keeper.call)(FindTask(task_id))) and known.task.ended is None:
            time.sleep(_POLL_SECONDS)
        return self._recorded(workspace, task_id)

    def read(self, workspace: str, task_id: str, part: ResultPart) -> bytes:
        """Return an ended task's `answer`, `log` or `patch`, byte for byte. `out` is a tar archive."""
        with io.BytesIO() as sink:
            self._download(workspace, task_id, part, sink)
            return sink.getvalue()

    def patch(self, workspace: str, task_id: str) -> bytes:
        """Return all that a task changed in its repository, for `git apply`."""
        return self.read(workspace, task_id, "patch")

    def save_files(self, workspace: str, task_id: str, folder: str | Path) -> SavedFiles:
        """Write what a task left in $KB_OUT into a folder. It makes no link, and overwrites nothing."""
        with tempfile.TemporaryFile() as archive:
            self._download(workspace, task_id, "out", archive)
            archive.seek(0)
            return unpack(archive, Path(folder))

    def logs(self, workspace: str, task_id: str, *, follow: bool = False) -> Iterator[str]:
        """Yield the program's output in pieces, with nothing that a terminal would act on."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for data in self.raw_logs(workspace, task_id, follow=follow):
            yield safe_lines(decoder.decode(data))

    def raw_logs(self, workspace: str, task_id: str, *, follow: bool = False) -> Iterator[bytes]:
        """Yield the program's output in pieces, byte for byte."""
        if not (found := self._find(workspace, task_id)):
            yield self._old_log(workspace, self._recorded(workspace, task_id))
            return
        if any(notice.startswith(DELETED) for notice in found.task.notices) and not found.task.results:
            raise _no_result(found.task, "log")
        offset, read = 0, patiently(self._read_piece) if follow else self._read_piece
        while True:
            request = ReadResult(
                workspace, task_id, "log", offset, _LOG_PIECE_BYTES, _LOG_WAIT_SECONDS * follow
            )
            piece = read(request, sink := io.BytesIO())
            offset += piece.size
            if piece.size:
                yield sink.getvalue()
            if piece.size < _LOG_PIECE_BYTES and (piece.has_ended or not follow):
                return

    def events(self, workspace: str = "", *, follow: bool = False, after: str = "") -> Iterator[TaskEvent]:
        """Yield each change of a task's state, oldest first. `after` is the `cursor` of the last one seen."""
        if workspace:
            try:
                self._ask(ListQueue(workspace, 0))
            except NoQueue:
                self._host_of(workspace)
                raise UsageError(f"No agent of {workspace} has a program, so it has no events.") from None
        return read_events(self._router, workspace, after, follow=follow)

    def cancel(self, workspace: str, task_id: str) -> AgentTask:
        """Stop a task, whether or not its VM answers. One that has ended is returned as it is."""
        if self._find(workspace, task_id):
            self._ask(CancelTask(workspace, task_id))
            return self.wait(workspace, task_id)
        if self._recorded(workspace, task_id).ended is None:
            self.finish(workspace, task_id, outcome="cancelled")
        return self._recorded(workspace, task_id)

    def pause(self, workspace: str, agent: str = "", *, duration: str | timedelta = "15m") -> Sequence[str]:
        """Give an agent, or all, no new task for a time, and return the ids of those that still run.

        A `duration` of `0s` ends the pause, and so does a restart of the task service.
        """
        config, agent = self._config(), agent.removeprefix(f"{workspace}/")
        if not config.declares(name := f"{workspace}/{agent}" if agent else workspace):
            raise NotFoundError(f"The fleet file has no {name}.", "See `kbfleet agent list`.")
        try:
            seconds = 0 if duration in ("0", "0s", timedelta()) else time_limit(duration)
        except ValueError as error:
            raise UsageError(str(error)) from None
        agents = (agent,) if agent else tuple(config.workspaces[workspace].agents)
        with suppress(NoQueue):
            running = self._ask(PauseAgents(workspace, agents, seconds))
            return [task_id for task_id, taker in running.items() if taker in agents]
        return []

    def release(self, workspace: str, task_id: str = "") -> int:
        """Queue a held task, or all of a workspace's, and return how many there were."""
        if task_id:
            self.get(workspace, task_id)
        try:
            return self._ask(ReleaseTasks(workspace, task_id))
        except NoQueue:
            self._host_of(workspace)
            return 0

    def start(
        self, workspace: str, agent: str, title: str, *, task_id: str | None = None, summary: str = ""
    ) -> TaskEntry:
        """Record the start of a task.

        With no `task_id`, one is made up: pass your own if you may have to retry.
        """
        task_id = uuid.uuid4().hex[:12] if task_id is None else task_id
        return self._record(workspace, RecordTask(task_id, "start", agent, title, summary=summary))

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
        return self._record(workspace, RecordTask(task_id, "finish", agent, title, outcome, summary))

    def _record(self, workspace: str, request: RecordTask) -> TaskEntry:
        with suppress(KeeperError):  # these entries need only the keeper
            if self._find(workspace, request.id):
                raise UsageError(
                    f"Task {request.id} is one of the queue's, which records it.",
                    "Choose another id, or end it with `kbfleet task cancel`.",
                )
        return self._ask_keeper(workspace, request)

    def _find(self, workspace: str, task_id: str) -> FoundTask | None:
        """Return a task of the queue, with its whole answer."""

        def get(client: QueueClient) -> FoundTask | None:
            if not (found := client.download(GetTask(workspace, task_id), answer := io.BytesIO())):
                return None
            _require_whole(answer.tell(), found.task.results.get("answer", 0))
            return replace(found, task=replace(found.task, answer=answer.getvalue().decode(errors="replace")))

        with suppress(NoQueue):
            return self._router.ask(workspace, get) if ID.fullmatch(task_id) else None
        return None

    @patiently
    def _find_again(self, workspace: str, task_id: str) -> FoundTask:
        """In the middle of a move, no node has the queue."""
        if not (found := self._find(workspace, task_id)):
            raise KeeperError(f"No node has the queue of {workspace} any more.", "See `kbfleet status`.")
        return found

    def _recorded(self, workspace: str, task_id: str) -> AgentTask:
        """Return a task that only the vault's history has, which keeps only the start of an answer."""
        if not (known := self._ask_keeper(workspace, FindTask(task_id))):
            raise NotFoundError(
                f"{workspace} has no task {task_id!r}.", f"See `kbfleet task list {workspace}`."
            )
        task = known.task
        if not (
            known.digest and (len(task.answer) == MAX_SUMMARY_CHARACTERS or task.answer.startswith(WITHHELD))
        ):
            return task
        with suppress(KbfleetError), self._guest(AgentKey.of(workspace, task.agent)) as guest:
            if whole := read_from_vm(guest.shell, task_id, "answer"):
                return replace(task, answer=whole.decode(errors="replace"))
        return replace(task, notices=("This is not its whole answer, which its VM cannot give now.",))

    def _old_log(self, workspace: str, task: AgentTask) -> bytes:
        with self._guest(AgentKey.of(workspace, task.agent)) as guest:
            if (log := read_from_vm(guest.shell, task.id, "log")) is None:
                raise NotFoundError(f"Task {task.id} has no log.", "Neither the queue nor its VM has one.")
        return log

    def _download(self, workspace: str, task_id: str, part: ResultPart, sink: IO[bytes]) -> None:
        found = self._find(workspace, task_id)
        task = found.task if found else self._recorded(workspace, task_id)
        if task.ended is None:
            raise UsageError(
                f"Task {task_id} has not ended.", f"Run `kbfleet task wait {workspace} {task_id}`."
            )
        if part not in task.results:
            raise _no_result(task, part)
        _require_whole(self._read_piece(ReadResult(workspace, task_id, part), sink).size, task.results[part])

    def _read_piece(self, request: ReadResult, sink: IO[bytes]) -> ResultPiece:
        def read(client: QueueClient) -> ResultPiece:
            sink.truncate(sink.seek(0))
            piece = client.download(request, sink)
            _require_whole(sink.tell(), piece.size)
            return piece

        return self._router.ask(request.workspace, read)

    def _listen(self, node: str, after: int) -> Sequence[StateChange]:
        return self._router.client(node).call(ListChanges("", after, LISTEN_SECONDS))

    def _ask(self, request: QueueRequest[Reply]) -> Reply:
        return self._router.ask(request.workspace, lambda client: client.call(request))

    @stamina.retry(on=(KeeperSilent, SshError), attempts=3, timeout=None, wait_initial=1.0)
    def _ask_keeper(self, workspace: str, request: KeeperRequest[Reply]) -> Reply:
        return KeeperClient(self._host_of(workspace), workspace).call(request)


def _require_whole(received: int, size: int) -> None:
    if received != size:
        raise KeeperSilent("The task service's answer broke off.", "Try again.")


def _no_result(task: AgentTask, part: str) -> NotFoundError:
    usual = {"patch": "Only a task with `--repo` has one.", "out": "It left nothing in $KB_OUT."}.get(
        part, ""
    )
    name = "files" if part == "out" else part
    return NotFoundError(
        f"Task {task.id} ({task.outcome}) has no {name}.", safe_lines(" ".join(task.notices)) or usual
    )
