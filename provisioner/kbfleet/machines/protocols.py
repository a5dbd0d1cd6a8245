"""What observing and applying ask of a fleet's machines."""

from typing import Protocol

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.machines.guest import Guest
from kbfleet.machines.node import NodeMachine


class Machines(Protocol):
    def node(self, node: str) -> NodeMachine: ...

    def guest(self, node: str, name: str, address: str, host_key: str) -> Guest:
        """Connect to a VM. With no `host_key`, whichever is shown is accepted.

        For a VM that we have just made.
        """

    def own_keys(self) -> frozenset[str]:
        """List the public keys that we can log in with."""

    def play_node(self, config: FleetConfig, node: str, *, disable_nfsv3: bool) -> None:
        """Run the roles. A command may have edited `config` since these connections were opened."""

    def play_template(self, config: FleetConfig, node: str, address: str, host_key: str) -> None: ...

    def play_agent(
        self, config: FleetConfig, state: State, key: AgentKey, *, from_template: bool
    ) -> None: ...

    def close(self) -> None: ...
