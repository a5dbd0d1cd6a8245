"""What the steps of one apply share."""

import threading

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.digests import Digests
from kbfleet.domain.observed import Observed, Vm
from kbfleet.domain.state import State
from kbfleet.engine.apply.exports import Exports
from kbfleet.engine.apply.firewall_timer import FirewallTimer
from kbfleet.engine.plan.steps import Plan
from kbfleet.engine.session import FleetSession
from kbfleet.machines.node import NodeMachine
from kbfleet.proxmox.vms import Vms


class ApplyContext:
    def __init__(
        self, config: FleetConfig, session: FleetSession, observed: Observed, digests: Digests, plan: Plan
    ) -> None:
        connections = session.connections
        self.config, self.session = config, session
        self.api, self.machines, self.clock = connections.api, connections.machines, connections.clock
        self.observed = observed
        self.digests = digests
        self.warnings: list[str] = []
        self.vms = Vms(self.api, config.name, self.clock.patience, self.warnings.append, session.reserve)
        self.store = session.store(plan.state)
        self.built_templates: dict[str, Vm] = {}
        self.isolated: set[AgentKey] = set()  # seen to be, and not yet exported to
        self.setups = threading.Semaphore(config.limits.parallel)
        self.boots = threading.Semaphore(config.limits.boots)
        self.exports = Exports(config.name, self.store, self.machines, plan.admitted)
        self.firewall = FirewallTimer(self.clock)
        self._conditions = {
            key: condition
            for node in observed.nodes.values()
            for key, condition in node.facts.conditions.items()
        }

    @property
    def state(self) -> State:
        return self.store.state

    def show_condition(self, key: AgentKey, condition: str) -> None:
        if self._conditions.get(key, "") != condition:
            self.machine_of(key).show_condition(key, condition)
            self._conditions[key] = condition

    def machine_of(self, name: str) -> NodeMachine:
        return self.machines.node(self.state.node_of(name))
