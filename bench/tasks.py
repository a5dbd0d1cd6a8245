"""How soon a task starts and its end is heard, as the node fills, and the task service's memory.

The service, the keeper and the workers are the real ones, on loopback. Each request starts the relay.
"""

import argparse
import asyncio
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from bench.report import BenchError, duration, print_table, progress
from kbfleet.machines.ssh import Result
from kbnode.tasks.store import TaskStore
from kbnode.tasks.stored_task import StoredTask
from kbwire.services import GatewayAgent
from kbwire.tasks import MAX_WAITING
from tests.support.keeper import running_keeper, tasks_through
from tests.support.task_runs import local_node
from tests.support.worker_pool import agents

_SIZES = ((10, 100), (1000, 100), (10, MAX_WAITING))
_SENDERS, _SENT_MIB = 10, 200


class _RelayShell:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        command = Path(environment["KBFLEET_ROOT"], "usr/local/bin/kb")
        command.parent.mkdir(parents=True)
        command.write_text(f'#!/bin/sh\nexec {sys.executable} -m kbnode "$@"\n')
        command.chmod(0o755)

    def run(self, argv: Sequence[str], *, input: bytes = b"", timeout: float = 0) -> Result:
        done = subprocess.run(argv, input=input, stdout=subprocess.PIPE, env=self._environment, check=True)
        return Result(0, done.stdout, "")

    def stream(self, argv: Sequence[str], source: IO[bytes], sink: IO[bytes]) -> None:
        sink.write(self.run(argv, input=source.read()).stdout)


@contextmanager
def _node(workspaces: int, waiting: int, workers: int) -> Iterator[tuple[Any, int]]:
    """Yield `Fleet.tasks` and the service's process id. The waiting tasks are for an agent that has no VM."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(running_keeper(folder))
        names = (*(agent.name for agent in agents(workers)), "absent")
        node = stack.enter_context(local_node(agents=agents(workers), programs=names, size=8 << 30))
        others = [
            GatewayAgent("idle", 80000 + n, f"127.1.{n // 250}.{n % 250 + 1}") for n in range(workspaces - 1)
        ]
        for agent in others:
            node.describe(f"w{agent.uid}", (agent,))
        node.folder.mkdir()
        backlog = [
            StoredTask(f"waiting-{n}", "absent", "Wait", "Wait. " * 100, 60) for n in range(waiting - 1)
        ]
        TaskStore(node.folder / "tasks.db").save(backlog)
        service = stack.enter_context(node.spawn())
        stack.callback(service.kill)
        command = [sys.executable, "-m", "tests.support.worker_pool", str(folder), node.url, str(workers)]
        pool = stack.enter_context(subprocess.Popen(command, start_new_session=True))
        stack.callback(os.killpg, pool.pid, signal.SIGKILL)
        threading.Thread(target=asyncio.run, args=(_idle(others, node.port),), daemon=True).start()
        time.sleep(3)
        yield tasks_through(_RelayShell(node.environment)), service.pid


async def _idle(others: Sequence[GatewayAgent], port: int) -> None:
    """The agents of the other workspaces, each waiting for a task until the service is gone."""

    async def wait(address: str) -> None:
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(address, 0))
            while True:
                writer.write(b'POST /take HTTP/1.1\r\nHost: node\r\nContent-Length: 12\r\n\r\n{"boot":"b"}')
                if b" 204 " not in await reader.readuntil(b"\r\n\r\n"):
                    raise BenchError("An idle agent was refused.")

    await asyncio.gather(*(wait(agent.address) for agent in others))


def _delays(tasks: Any) -> tuple[float, float]:
    time.sleep(0.3)
    asked = time.time()
    task = tasks.run("lab", "agent-1", "date +%s.%N; sleep 1; date +%s.%N")
    heard, (began, ended) = time.time(), map(float, task.answer.split())
    return began - asked, heard - ended


def _peak_megabytes(pid: int) -> str:
    (line,) = (
        line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return f"{int(line.split()[1]) * 1024 / 1e6:.0f} MB"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench tasks", description=__doc__)
    parser.add_argument("--tasks", type=int, default=20, help="how many to time at each size")
    count, rows = parser.parse_args(argv).tasks, []
    for workspaces, waiting in _SIZES:
        progress(f"{workspaces:,} workspaces, {waiting:,} waiting tasks")
        with _node(workspaces, waiting, 1) as (tasks, service):
            delays = zip(*(_delays(tasks) for _ in range(count)), strict=True)
            figures = [f"{duration(statistics.median(own))} / {duration(max(own))}" for own in delays]
            rows.append([f"{workspaces:,}", f"{waiting:,}", *figures, _peak_megabytes(service)])
    print_table(
        ["Workspaces", "Waiting", "Start, median / longest", "End is heard", "Service's memory"], rows
    )

    progress(f"{_SENDERS} tasks send {_SENT_MIB} MiB each")
    with _node(10, 1, _SENDERS) as (tasks, service), ThreadPoolExecutor(_SENDERS) as threads:
        prompt = f"head -c {_SENT_MIB // 2}M /dev/zero | tee $KB_OUT/file >&2"
        sent = list(threads.map(lambda agent: tasks.run("lab", agent.name, prompt), agents(_SENDERS)))
        if any(task.outcome != "done" or sum(task.results.values()) < _SENT_MIB << 20 for task in sent):
            raise BenchError("A task's results did not arrive whole.")
        print(f"While {_SENDERS} sent {_SENT_MIB} MiB each, the peak was {_peak_megabytes(service)}.")
    return 0
