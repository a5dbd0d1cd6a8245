"""How a task enters a queue: from an operator, or from a schedule."""

import shutil
import time
from typing import get_args

from kbnode.tasks import files
from kbnode.tasks.neighbours import ask_keeper
from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.stored_task import StoredTask
from kbwire.errors import Refused
from kbwire.keeper.messages import FindTask, RecordedTask
from kbwire.tasks import ID, MAX_INPUT_BYTES, title_of
from kbwire.tasks.messages import AgentTask, SubmitTask
from kbwire.tasks.orders import InputPart


async def submit(queue: TaskQueue, request: SubmitTask, read: files.Read) -> AgentTask:
    if not ID.fullmatch(request.id):
        raise Refused(f"{request.id!r} cannot be a task id.", "Use up to 100 letters, digits and _.:@/-")
    if sum(request.inputs.values()) > MAX_INPUT_BYTES:
        raise Refused(f"The inputs are over the limit of {MAX_INPUT_BYTES >> 20} MiB.")
    if known := await _find(queue, request.id):
        return _repeated(known, request)
    task = StoredTask(
        request.id,
        await _agent_to_resume(queue, request) if request.resume else request.agent,
        title_of(request.prompt),
        request.prompt,
        request.timeout,
        request.digest,
        request.resume,
        request.budget,
        request.repository,
        inputs=request.inputs,
        notices=request.notices,
    )
    queue.require_place(task)
    try:
        for part in get_args(InputPart):
            if part in request.inputs:
                await files.receive(read, request.inputs[part], queue.file(task, part))
        if twin := queue.store.get(task.id):  # it came while this one was arriving
            return _repeated(RecordedTask(twin.shown(), twin.digest), request)
        queue.add(task)
        return task.shown()
    finally:
        if (stored := queue.store.get(task.id)) is None or stored.key != task.key:
            shutil.rmtree(queue.folder / task.key, ignore_errors=True)


def take_turn(queue: TaskQueue, name: str) -> AgentTask | None:
    if (schedule := queue.description.schedules.get(name)) is None:
        raise Refused(
            f"{queue.description.name} has no schedule {name}.", "`kbfleet apply` removes its timer."
        )
    task_id = time.strftime(f"{name}-%Y%m%dT%H%M%SZ", time.gmtime())
    if queue.store.unfinished_of(name) or queue.store.get(task_id):
        return None
    task = StoredTask(task_id, schedule.agent, title_of(schedule.prompt), schedule.prompt, schedule.timeout)
    task.budget, task.repository, task.schedule = schedule.budget, schedule.repository, name
    queue.add(task)
    return task.shown()


async def _find(queue: TaskQueue, task_id: str) -> RecordedTask | None:
    """The vault's history also has the tasks of earlier releases, and those of `task start`."""
    if task := queue.store.get(task_id):
        return RecordedTask(task.shown(), task.digest)
    return await ask_keeper(queue.description.name, FindTask(task_id))


def _repeated(known: RecordedTask, request: SubmitTask) -> AgentTask:
    if known.digest != request.digest or (request.agent and known.task.agent not in ("", request.agent)):
        raise Refused(
            f"Task {request.id} exists, with another prompt, agent or input.", "Give a new task a new id."
        )
    return known.task


async def _agent_to_resume(queue: TaskQueue, request: SubmitTask) -> str:
    if (known := await _find(queue, request.resume)) is None:
        name = queue.description.name
        raise Refused(f"{name} has no task {request.resume!r}.", f"See `kbfleet task list {name}`.")
    earlier = known.task
    if earlier.began is None and queue.store.get(earlier.id):
        raise Refused(f"Task {earlier.id} has not started.", "Wait for it first, or give a new task.")
    if request.agent not in ("", earlier.agent):
        raise Refused(f"Task {earlier.id} was another agent's.", f"Give it to {earlier.agent}.")
    return earlier.agent
