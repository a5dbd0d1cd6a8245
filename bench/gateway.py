"""What the gateway adds to a call, and its memory when every agent is at its limits."""

import argparse
import json
import re
import socket
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench.report import BenchError, Row, duration, print_rows, progress
from kblab.api import NodeSpec
from kblab.api.certificates import make_identity
from kbnode.gateway.memory_cap import MODEL_BODY_BYTES, SMALL_BODY_BYTES
from kbnode.gateway.server import CALLS_PER_AGENT
from kbwire.services import PRESETS
from tests.support.gateway import GatewayProcess, StandIn, scripted_model, serving

KEY = "lab-key-" + "benchmark0" * 10  # as long as a real one, which the gateway must look for in each answer
CALLS, AGENTS = 500, 40


def _request(kilobytes: int) -> str:
    """A conversation of turns of 1 kB, each of which the gateway must check."""
    turn = {"role": "user", "content": [{"type": "text", "text": "déjà vu, " * 10 + "and so on. " * 68}]}
    return json.dumps({"messages": [turn] * kilobytes})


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


def _memory_at_the_limits(gateway: GatewayProcess) -> Row:
    """Every agent has all its calls under way, over TLS, and reads no answer until all have begun."""
    # One emoji makes Python keep a text in four bytes a character.
    large, small = (
        b'{"system":"%s"}' % ("😀".encode() + b"x" * (size - 100))
        for size in (MODEL_BODY_BYTES, SMALL_BODY_BYTES)
    )
    bodies = [large, *[small] * (CALLS_PER_AGENT - 1)]
    all_begun = threading.Barrier(AGENTS * CALLS_PER_AGENT)
    event = b'data: {"text": "%s"}\n\n' % (b"word " * 20_000)

    def answer(call: Any) -> None:
        del call.body
        call.stream()
        for _ in range(10):  # more than the sockets can hold
            call.wfile.write(event)
        call.send_events({"type": "message_stop"})

    def make_call(number: int) -> bool:
        body, host = bodies[number // AGENTS], 1 + number % AGENTS
        with closing(HTTPConnection("127.0.0.1")) as connection:
            connection.sock = guest = socket.socket()
            # Ethernet's packets. With loopback's, the kernel would hold the whole answer for the gateway.
            guest.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
            guest.bind((f"127.0.0.{host}", 0))
            guest.connect(("127.0.0.1", gateway.port))
            try:
                connection.request("POST", "/model/v1/messages", body)
                stream, last = connection.getresponse(), b""
            except OSError as error:
                all_begun.abort()
                raise BenchError(f"A call of {len(body):,} bytes was cut: {error}") from error
            with suppress(threading.BrokenBarrierError):
                all_begun.wait()
            while chunk := stream.read(1 << 16):
                last = last[-100:] + chunk
            return b"message_stop" in last

    identity, upstream = make_identity(NodeSpec("model"), ca_key_usage=True), StandIn(answer)
    upstream.socket = identity.context.wrap_socket(upstream.socket, server_side=True)
    url = upstream.url.replace("http", "https")
    service = replace(PRESETS["anthropic"], url=url, api="anthropic", ca=identity.ca_pem)
    gateway.declare("bench", list(range(1, AGENTS + 1)), {"model": service})
    with serving(upstream), ThreadPoolExecutor(all_begun.parties) as pool:
        if not all(pool.map(make_call, range(all_begun.parties))):
            raise BenchError("A stream was refused or cut.")
    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway.process.pid}/status").read_text())[0]
    megabytes = int(peak) * 1024 / 1e6
    measure = f"Peak memory with {AGENTS} agents, each with a call of 32 MiB and {len(bodies) - 1} of 1 MiB"
    return Row(measure, "within 300 MB", f"{megabytes:.0f} MB", megabytes <= 300)


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(prog="scripts/bench gateway", description=__doc__).parse_args(argv)
    with (
        tempfile.TemporaryDirectory() as folder,
        scripted_model() as url,
        GatewayProcess(Path(folder)) as gateway,
    ):
        gateway.set_key("model", KEY)
        gateway.declare("bench", [1], {"model": replace(PRESETS["anthropic"], url=url, api="anthropic")})
        progress("calls, then streams")
        delays = [_added_delay(gateway, url, kilobytes) for kilobytes in (40, 200)]
        print_rows([*delays, _memory_at_the_limits(gateway)])
    return 0
