"""A bare MCP client over stdio. It adds next to no time of its own, and is the same for every server."""

import json
import os
import re
import select
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from bench.report import BenchError

_HANDSHAKE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
_LOG_TAIL = 500


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    log: Path


class Reply(NamedTuple):
    text: str
    is_error: bool
    seconds: float


class TooSlow(BenchError):
    """A server gave no answer in the time allowed."""


class Process:
    """Ends, with its children, when the `with` block does."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.started = time.perf_counter()
        with open(launch.log, "ab") as log:
            self._process = subprocess.Popen(
                launch.command,
                env=launch.environment,
                cwd=launch.log.parent,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                process_group=0,
            )
        self._received = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=3)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    @property
    def age(self) -> float:
        return time.perf_counter() - self.started

    def megabytes(self) -> float:
        """Resident memory, with that of its children."""
        return _resident_kib(self._process.pid) * 1024 / 1e6

    def peak_megabytes(self) -> float:
        """The most resident memory that the process itself has had."""
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())
        return int(peak[1]) * 1024 / 1e6 if peak else 0.0

    def cpu_seconds(self) -> float:
        """The CPU time so far, with that of its children."""
        return _cpu_ticks(self._process.pid) / os.sysconf("SC_CLK_TCK")

    def write_line(self, line: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # reading tells why
            os.write(self._process.stdin.fileno(), line.encode() + b"\n")

    def read_line(self, seconds: float = 120) -> bytearray:
        assert self._process.stdout
        output, name = self._process.stdout.fileno(), Path(self._launch.command[0]).name
        while b"\n" not in self._received:
            if not select.select([output], [], [], max(seconds, 0))[0]:
                raise TooSlow(f"{name} gave no answer in time.")
            if not (data := os.read(output, 1 << 16)):
                raise BenchError(
                    f"{name} stopped: {self._launch.log.read_text(errors='replace')[-_LOG_TAIL:]}"
                )
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        return line


class Client(Process):
    _last_id = 0

    def greet(self) -> float:
        """The seconds from the spawn to the list of tools."""
        self._request("initialize", _HANDSHAKE)
        self.write_line('{"jsonrpc":"2.0","method":"notifications/initialized"}')
        if not self._request("tools/list", {}).get("result", {}).get("tools"):
            raise BenchError(f"{self._launch.command[0]} lists no tools.")
        return self.age

    def call(self, tool: str, arguments: dict[str, object], seconds: float = 120) -> Reply:
        started = time.perf_counter()
        answer = self._request("tools/call", {"name": tool, "arguments": arguments}, seconds)
        elapsed = time.perf_counter() - started
        if "error" in answer:
            return Reply(str(answer["error"]), True, elapsed)
        text = "\n".join(part.get("text", "") for part in answer["result"]["content"])
        return Reply(text, bool(answer["result"].get("isError")), elapsed)

    def _request(self, method: str, params: object, seconds: float = 120) -> dict[str, Any]:
        self._last_id += 1
        self.write_line(
            json.dumps({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params})
        )
        deadline = time.monotonic() + seconds
        while True:
            message: dict[str, Any] = json.loads(self.read_line(deadline - time.monotonic()))
            if message.get("id") == self._last_id and "method" not in message:
                return message


def _resident_kib(pid: int) -> int:
    total = 0
    with suppress(OSError):
        own = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        total += int(own[1]) if own else 0
        total += sum(map(_resident_kib, _children(pid)))
    return total


def _cpu_ticks(pid: int) -> int:
    total = 0
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        total += sum(map(int, fields[11:15]))  # user and system time: its own, and its ended children's
        total += sum(map(_cpu_ticks, _children(pid)))
    return total


def _children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for children in lists for child in children.read_text().split()]
