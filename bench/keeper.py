"""A real keeper in a process of its own, so that its CPU time and memory can be read."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.client import Process
from bench.contenders import KB, OURS
from bench.report import BenchError
from kbfleet.vaults import Vaults
from kbnode.relay import keeper_socket
from tests.support.keeper import SocketShell, socket_folder, workspace_data

_NAME = "bench"
_START_SECONDS = 120
_QUIET_SECONDS = 1.2  # its jobs take a turn every second
_IDLE_CPU_SECONDS = 0.025


class KeeperProcess(Process):
    def settle(self) -> None:
        """Wait until the keeper has judged and recorded every change, and its upkeep has seen them."""
        if taken := Vaults(lambda _workspace: SocketShell(), lambda: "bench").quarantine(_NAME):
            raise BenchError(f"The keeper quarantined {taken[0].path}.")
        before = -1.0
        while (now := self.cpu_seconds()) - before > _IDLE_CPU_SECONDS:
            before = now
            time.sleep(_QUIET_SECONDS)


@contextmanager
def keeper_in(folder: Path) -> Iterator[KeeperProcess]:
    """Run a keeper on `folder / "vault"`."""
    description = folder / "workspace.json"
    description.write_text(json.dumps(workspace_data(folder, _NAME)))
    with socket_folder():
        launch = OURS.launch(
            folder / "vault", folder / "keeper", KB_KEEPER_RUN=str(keeper_socket(_NAME).parents[1])
        )
        command = [KB, "keeper", "run", _NAME, "--config", str(description)]
        with KeeperProcess(launch._replace(command=command)) as keeper:
            while not keeper_socket(_NAME).exists():
                if keeper.age > _START_SECONDS:
                    raise BenchError(f"The keeper did not start: {launch.log.read_text()[-500:]}")
                time.sleep(0.05)
            keeper.settle()
            yield keeper
