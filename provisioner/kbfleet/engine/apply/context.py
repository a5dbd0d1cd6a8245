"""What the steps of one apply share."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection

from kbfleet.ansible.variables import Digests
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.exports import clients_in, exports_text
from kbfleet.domain.firewall import FIREWALL_DELAY
from kbfleet.domain.observed import Observed, Vm
from kbfleet.domain.state import State, StateStore
from kbfleet.engine.apply.scheduler import Tracker
from kbfleet.engine.connections import Connections
from kbfleet.engine.plan.steps import Plan
from kbfleet.machines.protocols import NodeMachine
from kbfleet.proxmox.vms import Vms
from kbfleet.util.concurrency import each


class ApplyContext:
    def __init__(
        self,
        config: FleetConfig,
        connections: Connections,
        observed: Observed,
        digests: Digests,
        plan: Plan,
        locked: Collection[str],
    ) -> None:
        self.config = config
        self.api, self.machines, self.clock = connections.api, connections.machines, connections.clock
        self.observed = observed
        self.digests = digests
        self.warnings: list[str] = []
        self.vms = Vms(self.api, config.name, self.clock.patience, self.warnings.append)
        self.store = StateStore(plan.state, self._save)
        self.built_templates: dict[str, Vm] = {}
        self.setups = threading.Semaphore(config.limits.parallel)
        self.boots = threading.Semaphore(config.limits.boots)
        self._locked = locked
        self._admitted = set(plan.admitted)
        self._exporting = defaultdict[str, threading.Lock](threading.Lock)
        self._exported: dict[str, str] = {}
        # An earlier run may have written to a firewall a moment before this one looked.
        self._firewall_writes = {"": time.monotonic()}

    @property
    def state(self) -> State:
        return self.store.state

    def machine_of(self, name: str) -> NodeMachine:
        return self.machines.node(self.state.node_of(name))

    def note_firewall_write(self, address: str = "") -> None:
        """With no address, one that concerns every VM."""
        self._firewall_writes[address] = time.monotonic()

    def await_firewall(self, address: str, track: Tracker) -> None:
        written = max(self._firewall_writes[""], self._firewall_writes.get(address, 0))
        if (left := FIREWALL_DELAY - self.clock.since(written)) > 0:
            track.phase("waiting for the firewall")
            self.clock.pause(left)

    def is_admitted(self, key: str) -> bool:
        return key in self._admitted

    def admit(self, key: str) -> None:
        self._admitted.add(key)
        self.write_export(key.partition("/")[0], again=False)

    def withdraw(self, key: str) -> None:
        if key in self._admitted:
            self._admitted.discard(key)
            self.write_export(key.partition("/")[0], again=False)

    def write_export(self, workspace: str, *, again: bool = True) -> None:
        """Without `again`, a write that a neighbour's has already covered is spared."""
        with self._exporting[workspace]:
            record = self.store.snapshot(workspace)
            names = [name for name in record.agents if f"{workspace}/{name}" in self._admitted]
            text = exports_text(self.config.name, workspace, record, names)
            if again or self._exported.get(workspace) != text:
                self._exported.pop(workspace, None)
                self.machine_of(workspace).export(workspace, text, clients_in(text).keys())
                self._exported[workspace] = text

    def _save(self, text: str) -> None:
        each(lambda node: self.machines.node(node).save_state(text), self._locked)
