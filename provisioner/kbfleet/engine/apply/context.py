"""What the steps of one apply share."""

import threading
from collections.abc import Collection

from kbfleet.ansible.variables import Digests
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.observed import Observed, Vm
from kbfleet.domain.state import State
from kbfleet.engine.apply.exports import Exports
from kbfleet.engine.apply.firewall_timer import FirewallTimer
from kbfleet.engine.connections import Connections
from kbfleet.engine.plan.steps import Plan
from kbfleet.machines.protocols import NodeMachine
from kbfleet.proxmox.vms import Vms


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
        self.store = connections.state_store(plan.state, locked)
        self.built_templates: dict[str, Vm] = {}
        self.setups = threading.Semaphore(config.limits.parallel)
        self.boots = threading.Semaphore(config.limits.boots)
        self.exports = Exports(config.name, self.store, self.machines, plan.admitted)
        self.firewall = FirewallTimer(self.clock)

    @property
    def state(self) -> State:
        return self.store.state

    def machine_of(self, name: str) -> NodeMachine:
        return self.machines.node(self.state.node_of(name))
