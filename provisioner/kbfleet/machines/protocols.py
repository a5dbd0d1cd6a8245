"""What observing and applying ask of the machines."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.firewall import Flow
from kbfleet.domain.guest_settings import GuestSettings
from kbfleet.domain.observed import GuestFacts, NodeFacts
from kbfleet.domain.state import State, WorkspaceRecord
from kbfleet.machines.ssh import Shell
from kbvault.mcp_client import McpClient

# Holds exactly the locks of these names, without waiting. If one is taken, nothing changes, and the
# answer says who has it.
HoldLocks = Callable[[Collection[str]], str]


class NodeMachine(Protocol):
    """A node. Every write can be repeated."""

    @property
    def shell(self) -> Shell: ...

    def locks(self) -> AbstractContextManager[HoldLocks]:
        """Open the fleet's locks. All are let go when the block ends, or when the connection does."""

    def facts(self, backings: Collection[str]) -> NodeFacts: ...

    def nat_rules(self) -> str:
        """Return the node's NAT rules, as iptables-save and nft print them."""

    def pin_bridge_mac(self, bridge: str) -> None:
        """Keep the MAC address that the bridge has now, across reboots too."""

    def unpin_bridge_mac(self, bridge: str) -> None: ...

    def enable_forwarding(self, interface: str) -> None: ...

    def drop_repeated_nat(self, subnet: str) -> None:
        """Leave one copy of SDN's NAT rules for a subnet, since its removal deletes only one."""

    def set_up_filter(self) -> None:
        """Install and load the packet filter, for every fleet whose state is on the node."""

    def connections(self, address: str) -> set[Flow]:
        """List the connections that were opened from this address."""

    def end_connections(self, address: str, flows: Collection[Flow]) -> None: ...

    def drop_tagged_frames(self, vmid: int) -> None:
        """Add `layer2_protocols: ARP` to the VM's firewall file, which must already have options."""

    def read_state(self) -> str: ...

    def save_state(self, text: str) -> None: ...

    def mount_vault(self, workspace: str, record: WorkspaceRecord, size: int) -> None:
        """Make the volume unless the record says it exists, grow it to `size`, and mount it."""

    def unmount_vault(self, workspace: str, keep_history_as: str) -> None:
        """Stop the keeper, unmount, and move the history to a path under /var/lib/kbfleet."""

    def delete_volume(self, backing: str, volume: str) -> None:
        """Delete a volume, with the history that was archived beside it and the gateway's counts."""

    def erase_backups(self, workspace: str, volume: str, others: Collection[str] | None) -> list[str]:
        """Delete a vault's daily backups, and return warnings.

        Given `others`, the volumes that stay, also warn of what lost vaults of that name have left.
        """

    def set_up_keeper(self, workspace: str, description: str) -> None: ...

    def show_condition(self, key: AgentKey, condition: str) -> None:
        """Have agents.md show an agent as building, stopped or quarantined. Empty for none of these."""

    def unfinished_tasks(self, workspace: str) -> dict[str, str]:
        """Return the agent of each task that was given and has not ended, by the task's id."""

    def uninstall(self) -> None:
        """Delete the fleet's state and keys, and all of kbfleet if no other fleet uses the node."""

    def set_up_services(self, files: Mapping[str, str]) -> None:
        """Write files for the gateway and the proxy, and run each only if a workspace has one there.

        An empty text removes a file.
        """

    def set_key(self, name: str, key: str) -> None: ...

    def move_key(self, name: str, new_name: str) -> None:
        """Rename a key's file if it is there. With no new name, delete it."""

    def read_export(self, workspace: str) -> str: ...

    def export(self, workspace: str, text: str, clients: Collection[str]) -> None:
        """Install an exports file, and check that it leaves exactly `clients` with access."""


class Guest(Protocol):
    @property
    def shell(self) -> Shell: ...

    def greet(self) -> str:
        """Log in, and return the host key that it showed."""

    def os_release(self) -> dict[str, str]: ...

    def mirror_obstacle(self, wait: float) -> str:
        """Say why apt can reach none of its mirrors. Empty if it can, or if it needs none."""

    def await_cloud_init(self) -> None: ...

    def reaches(self, address: str, port: int) -> bool: ...

    def forged_frames(self, node: str, unused: Sequence[str], wait: float) -> list[str] | None:
        """Send frames from `unused` addresses, and name those that arrived. None if that cannot be told."""

    def set_host_name(self, name: str) -> None: ...

    def mount(self, source: str) -> None: ...

    def write_settings(self, settings: GuestSettings) -> None: ...

    def set_up_program(self) -> None:
        """Give the agent's program its vault and its gateway."""

    def facts(self, source: str) -> GuestFacts: ...

    def mcp(self) -> McpClient:
        """Start an agent session."""

    def probe(self) -> None:
        """Make one MCP call against the mounted vault."""

    def seal(self) -> None:
        """Remove all that would let clones share an identity."""

    def close(self) -> None: ...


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
