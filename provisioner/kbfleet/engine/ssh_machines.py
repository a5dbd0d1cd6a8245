"""A fleet's real machines: nodes over SSH, VMs through their node, and Ansible for both."""

import json
import threading

from kbfleet.ansible.inventory import Member, agent_member, build_inventory
from kbfleet.ansible.playbook import run_playbook
from kbfleet.ansible.variables import template_variables
from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.machines.guest import Guest
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.machines.ssh.targets import guest_target, node_alias, node_target, own_keys
from kbfleet.util.clock import Clock


class SshMachines:
    def __init__(self, config: FleetConfig, clock: Clock) -> None:
        self._config = config
        self._clock = clock
        self._nodes: dict[str, NodeMachine] = {}
        self._finding = threading.Lock()

    def node(self, node: str) -> NodeMachine:
        with self._finding:
            if node not in self._nodes:
                shell = SshConnection(node_target(self._config, node), self._clock.patience)
                self._nodes[node] = NodeMachine(shell, self._config.name, self._clock)
            return self._nodes[node]

    def guest(self, node: str, name: str, address: str, host_key: str) -> Guest:
        target = guest_target(self._config, node, name, address, host_key)
        return Guest(SshConnection(target, self._clock.patience, jump=self.node(node).shell))

    def own_keys(self) -> frozenset[str]:
        return own_keys(self._config)

    def play_node(self, config: FleetConfig, node: str, *, disable_nfsv3: bool) -> None:
        consent = json.dumps({"kb_vault_host_disable_nfsv3": disable_nfsv3})
        self._play(config, node, {}, node_alias(node), "--extra-vars", consent)

    def play_template(self, config: FleetConfig, node: str, address: str, host_key: str) -> None:
        name = AgentKey(f"{node}.template")
        self._play(config, node, {name: Member(node, address, host_key, template_variables(config))}, name)

    def play_agent(self, config: FleetConfig, state: State, key: AgentKey, *, from_template: bool) -> None:
        member = agent_member(config, state, key)
        options = ["--skip-tags", "kbfleet_template"] if from_template else []
        self._play(config, member.node, {key: member}, key.vm_name, *options)

    def close(self) -> None:
        for host in self._nodes.values():
            host.shell.close()

    def _play(
        self, config: FleetConfig, node: str, guests: dict[AgentKey, Member], host: str, *options: str
    ) -> None:
        inventory = build_inventory(config, [node], guests)
        run_playbook(inventory, host, options, f"{config.name}-{host}", self._clock)
