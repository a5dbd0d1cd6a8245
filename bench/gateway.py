"""What the gateway adds to a call, and its memory under many streams. The upstream is the scripted model."""

import argparse
import json
import re
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

from bench.report import BenchError, Row, duration, print_rows, progress
from kbvault.api.services import PRESETS
from tests.support.gateway import GatewayProcess, scripted_model

KEY = "lab-key-benchmark"
CALLS, STREAMS, AGENTS = 500, 100, 10


def _request(kilobytes: int, script: str = "") -> str:
    """A conversation of turns of 1 kB, each of which the gateway must check."""
    turn = {"role": "user", "content": [{"type": "text", "text": "déjà vu, " * 10 + "and so on. " * 68}]}
    return json.dumps({"messages": [*[turn] * kilobytes, {"role": "user", "content": script}]})


def _first_byte(connection: HTTPConnection, path: str, body: bytes) -> float:
    began = time.perf_counter()
    connection.request("POST", path, body, {"x-api-key": KEY})
    with connection.getresponse() as answer:
        answer.read(1)
        seconds = time.perf_counter() - began
        if b"message_stop" not in answer.read():
            raise BenchError(f"{path} answered with status {answer.status}.")
    return seconds


def _added_delay(gateway: GatewayProcess, upstream: str, kilobytes: int) -> Row:
    body, direct, through = _request(kilobytes).encode(), [], []
    with (
        closing(HTTPConnection(upstream.removeprefix("http://"))) as to_upstream,
        closing(HTTPConnection("127.0.0.1", gateway.port)) as to_gateway,
    ):
        for _ in range(CALLS):
            direct.append(_first_byte(to_upstream, "/v1/messages", body))
            through.append(_first_byte(to_gateway, "/model/v1/messages", body))
    alone, added = statistics.median(direct), statistics.median(through) - statistics.median(direct)
    measure = f"Added to the first byte, for a request of {len(body) // 1000} kB, median"
    return Row(
        measure, "under 5 ms", f"{duration(added)}; the upstream alone {duration(alone)}", added < 0.005
    )


def _memory(gateway: GatewayProcess) -> Row:
    body = _request(200, ">> slow 20")
    with ExitStack() as stack:
        calls = (
            gateway.send("POST", "/model/v1/messages", body, host=1 + n % AGENTS) for n in range(STREAMS)
        )
        streams = [call.getresponse() for call in [stack.enter_context(closing(call)) for call in calls]]
        if not all(b"message_stop" in stream.read() for stream in streams):
            raise BenchError("A stream was refused or cut.")
    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[0]
    megabytes, measure = (
        int(peak) * 1024 / 1e6,
        f"Peak memory with {STREAMS} streams of {len(body) // 1000} kB",
    )
    return Row(measure, "within 150 MB", f"{megabytes:.0f} MB", megabytes <= 150)


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(prog="scripts/bench gateway", description=__doc__).parse_args(argv)
    with (
        tempfile.TemporaryDirectory() as folder,
        scripted_model() as url,
        GatewayProcess(Path(folder)) as gateway,
    ):
        gateway.set_key("model", KEY)
        service = replace(PRESETS["anthropic"], url=url, api="anthropic")
        gateway.declare("bench", list(range(1, AGENTS + 1)), {"model": service})
        progress("calls, then streams")
        print_rows([_added_delay(gateway, url, 40), _added_delay(gateway, url, 200), _memory(gateway)])
    return 0
