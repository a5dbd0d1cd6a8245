"""The gateway as a process."""

import asyncio
import ctypes
import json
from asyncio import constants, selector_events, sslproto
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from kbnode import acl, serving
from kbnode.gateway.budgets import Budgets
from kbnode.gateway.callers import Callers
from kbnode.gateway.forwarding import PIECE_BYTES, upstream_session
from kbnode.gateway.ledger import Ledger
from kbnode.gateway.server import Gateway
from kbnode.tasks.places import TaskPlaces

_M_MMAP_THRESHOLD = -3
_TICK_SECONDS = 0.25
_STOP_SECONDS = 10


def run(settings: Path, exports: Path, state: Path, tasks: TaskPlaces | None) -> None:
    serving.prepare_process()
    _shrink_buffers()
    asyncio.run(_serve(settings, exports, state, tasks))


def _shrink_buffers() -> None:
    """asyncio lets a connection hold up to 1 MiB, and has no setting for that."""
    selector_events._SelectorTransport.max_size = 2 * PIECE_BYTES  # type: ignore[attr-defined]
    sslproto.SSLProtocol.max_size = PIECE_BYTES // 2
    for direction in ("READ", "WRITE"):
        setattr(constants, f"FLOW_CONTROL_HIGH_WATER_SSL_{direction}", PIECE_BYTES >> 10)
    # Left to itself, glibc learns to keep the memory of large requests once they are freed.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 512 << 10)


async def _serve(settings: Path, exports: Path, state: Path, tasks: TaskPlaces | None) -> None:
    listen = json.loads((settings / "gateway.json").read_bytes())
    callers, ledger, stopping = Callers(settings, exports), Ledger(state), serving.set_on_signal()
    callers.refresh()
    async with upstream_session() as session:
        gateway = Gateway(callers, ledger, Budgets(ledger, tasks.running if tasks else None), session)
        if tasks:
            await (counts := web.ServerRunner(web.Server(gateway.tell_count, access_log=None))).setup()
            await web.UnixSite(counts, tasks.counts_socket).start()
            acl.admit_task_service(tasks.counts_socket)
        runner = await serving.listen(
            gateway.handle,
            listen,
            buffer_bytes=PIECE_BYTES // 4,
            stop_seconds=_STOP_SECONDS,
            most_headers=64,
            longest_header=8190,
        )
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), _TICK_SECONDS)
            callers.refresh()
            gateway.cut_unwanted_calls()
            ledger.tend({caller.workspace.volume for caller in callers.by_address.values()})
        await runner.cleanup()
        await gateway.end_calls()
    await ledger.close(_STOP_SECONDS)
