"""The connections that one operation works through."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.engine.ssh_machines import SshMachines
from kbfleet.errors import HostKeyError
from kbfleet.machines.guest import Guest
from kbfleet.machines.protocols import Machines
from kbfleet.proxmox.client import Api
from kbfleet.proxmox.token import read_token
from kbfleet.util.clock import Clock


def guest_of(machines: Machines, state: State, key: AgentKey) -> Guest:
    record = state.agent(key)
    if not record.host_key:
        raise HostKeyError(f"{key} has not finished its first boot.", "Run `kbfleet apply`.")
    return machines.guest(state.node_of(key), key, record.address, record.host_key)


@dataclass(frozen=True)
class Connections:
    api: Api
    machines: Machines
    clock: Clock

    def close(self) -> None:
        self.api.close()
        self.machines.close()


class Connector:
    """Opens the connections to a fleet. Each operation has its own, so that several can run at once."""

    def clock(self, config: FleetConfig) -> Clock:
        return Clock(config.limits.patience)

    def api(self, config: FleetConfig, clock: Clock) -> Api:
        return Api(config.proxmox, read_token(config.proxmox.token_file), clock)

    def machines(self, config: FleetConfig, clock: Clock) -> Machines:
        return SshMachines(config, clock)

    def replace_spares(self, fleet_file: Path) -> None:
        """Start `kbfleet spares` in a process that outlives this one. `status` shows if it failed."""
        command = [sys.executable, "-Pm", "kbfleet", "spares", "--yes", "--file", str(fleet_file)]
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        threading.Thread(target=process.wait, daemon=True).start()

    @contextmanager
    def connect(self, config: FleetConfig) -> Iterator[Connections]:
        clock = self.clock(config)
        with closing(
            Connections(self.api(config, clock), self.machines(config, clock), clock)
        ) as connections:
            yield connections
