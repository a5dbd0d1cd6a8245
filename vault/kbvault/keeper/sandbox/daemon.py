"""The keeper as a process."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from kbvault.api.keeper.workspace import Timings, Workspace
from kbvault.keeper import relay
from kbvault.keeper.errors import OperationFailed
from kbvault.keeper.sandbox.control.server import ControlServer
from kbvault.keeper.sandbox.service import Keeper
from kbvault.store.lock import try_lock


def serve(workspace: Workspace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    os.umask(0o022)
    with running(workspace) as keeper:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: keeper.stopping.set())
        keeper.stopping.wait()
    return int(keeper.crashed)


@contextmanager
def running(workspace: Workspace, timings: Timings | None = None) -> Iterator[Keeper]:
    socket_path = relay.socket_path(workspace.name)
    socket_path.parent.mkdir(parents=True, exist_ok=True)
    workspace.state.mkdir(parents=True, exist_ok=True)
    with (workspace.state / "keeper.lock").open("wb") as only_one:
        if not try_lock(only_one.fileno()):
            raise OperationFailed(f"Another keeper is already running for {workspace.name}.")
        keeper = Keeper(workspace, timings)
        control = ControlServer(keeper, socket_path)
        keeper.start()
        keeper.spawn("control", control.run)
        try:
            yield keeper
        finally:
            keeper.stopping.set()
            control.wake()
            keeper.stop()
