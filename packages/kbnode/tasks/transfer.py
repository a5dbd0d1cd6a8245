"""A queue as a tar archive: for each task KEY/task.json and then its files, and last `whole`."""

import asyncio
import io
import json
import shutil
import tarfile
from contextlib import ExitStack
from typing import IO

from kbnode.tasks import files
from kbnode.tasks.queue import TaskQueue
from kbnode.tasks.stored_task import StoredTask
from kbwire.errors import Refused
from kbwire.keeper.backup_format import QUEUE_END

_BATCH = 100  # tasks to a transaction
_LARGEST_RECORD = 1 << 21
_RESTORED = "It is held, since it may have run after its backup was made."
_CUT_OFF = "It was running when its backup was made."


async def export(queue: TaskQueue, writer: asyncio.StreamWriter) -> None:
    for listed in queue.store.every():
        with ExitStack() as stack:
            # Read and opened in one step, since the task may end or lose its results while this waits.
            task = queue.store.get(listed.id) or listed
            if task.state == "running":
                _interrupt(task, files.size_of(queue.file(task, "log")))
            record = task.to_json().encode()
            members: dict[str, tuple[IO[bytes], int]] = {"task.json": (io.BytesIO(record), len(record))}
            for part, size in (*task.inputs.items(), *task.results.items()):
                members[part] = (
                    stack.enter_context(queue.file(task, part).open("rb")) if size else io.BytesIO(),
                    size,
                )
            for name, (file, size) in members.items():
                await _write(writer, f"{task.key}/{name}", file, size)
    await _write(writer, QUEUE_END, io.BytesIO(), 0)
    writer.write(bytes(2 * tarfile.BLOCKSIZE))


async def load(queue: TaskQueue, reader: asyncio.StreamReader, *, is_only_copy: bool) -> None:
    batch: list[StoredTask] = []
    try:
        while (member := await _header(reader)).name != QUEUE_END:
            if member.size > _LARGEST_RECORD:
                raise ValueError("a record is too large")
            task = StoredTask.from_dict(
                json.loads((await reader.readexactly(_padded(member.size)))[: member.size])
            )
            is_new = queue.store.get(task.id) is None
            for part, size in (*task.inputs.items(), *task.results.items()):
                if (await _header(reader)).size != size:
                    raise ValueError(f"the {part} of {task.id} has another size")
                if is_new:
                    await files.receive(reader.read, size, queue.file(task, part))
                await _skip(reader, _padded(size) - size if is_new else _padded(size))
            if task.state == "queued" and not is_only_copy:
                task.state, task.notices = "held", (*task.notices, _RESTORED)
            task.is_counted = task.ended is not None  # another gateway counted it
            batch += [task] if is_new else []
            if len(batch) == _BATCH:
                _add(queue, batch)
    except (EOFError, ValueError, tarfile.TarError) as error:
        raise Refused(f"The tasks in this backup are damaged: {error}.", "Use another copy.") from None
    finally:
        _add(queue, batch)


def _add(queue: TaskQueue, batch: list[StoredTask]) -> None:
    for task in [task for task in batch if queue.store.get(task.id)]:  # its id was given meanwhile
        shutil.rmtree(queue.folder / task.key, ignore_errors=True)
        batch.remove(task)
    queue.change(batch)
    batch.clear()


def _interrupt(task: StoredTask, log_bytes: int) -> None:
    task.state, task.ended, task.prompt, task.inputs = "interrupted", task.began, "", {}
    task.results, task.notices = {"log": log_bytes} if log_bytes else {}, (*task.notices, _CUT_OFF)


async def _write(writer: asyncio.StreamWriter, name: str, file: IO[bytes], size: int) -> None:
    member = tarfile.TarInfo(name)
    member.size = size
    writer.write(member.tobuf(tarfile.USTAR_FORMAT))
    await files.send(file, size, writer)
    writer.write(bytes(_padded(size) - size))
    await asyncio.sleep(0)  # a fast reader never makes this wait, and others need their turn


async def _header(reader: asyncio.StreamReader) -> tarfile.TarInfo:
    return tarfile.TarInfo.frombuf(await reader.readexactly(tarfile.BLOCKSIZE), "utf-8", "strict")


async def _skip(reader: asyncio.StreamReader, size: int) -> None:
    while size:
        size -= len(await reader.readexactly(min(size, files.PIECE_BYTES)))


def _padded(size: int) -> int:
    return size + -size % tarfile.BLOCKSIZE
