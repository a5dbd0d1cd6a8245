"""The agents' private network, as the fleet file implies it."""

from collections.abc import Callable
from ipaddress import IPv4Interface
from itertools import filterfalse, islice

from kbfleet.config.agent_key import AgentKey
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.firewall import NetworkContext
from kbfleet.domain.observed import NodeFacts
from kbfleet.domain.state import State
from kbfleet.util.digests import digest_of

PROBE_ADDRESSES = 9  # one for each forged frame, and one for a connection


def sdn_name(config: FleetConfig) -> str:
    """Name the SDN zone and the vnet, which share a name. Proxmox allows eight characters."""
    return "kb" + digest_of(config.name)[:6]


def subnet_id(name: str, subnet: str) -> str:
    return f"{name}-{subnet.replace('/', '-')}"


def bridge_name(config: FleetConfig) -> str:
    return config.network.bridge or sdn_name(config)


def gateway(config: FleetConfig) -> str:
    return str(config.network.gateway or config.network.subnet[1])


def nfs_address(config: FleetConfig, facts: NodeFacts) -> str:
    """Return the node's address on the agents' network; empty if it has none on the bridge that was named."""
    if not config.network.bridge:
        return gateway(config)
    own = (
        IPv4Interface(address).ip
        for address, name in facts.addresses.items()
        if name == config.network.bridge
    )
    return next((str(address) for address in own if address in config.network.subnet), "")


def network_context(config: FleetConfig, state: State, node: str) -> NetworkContext:
    return NetworkContext(
        subnet=str(config.network.subnet),
        node=state.nodes[node].nfs_address,
        nameservers=tuple(map(str, config.network.nameservers)),
        node_addresses=tuple(state.node_addresses),
    )


def taken_addresses(config: FleetConfig, state: State) -> Callable[[str], bool]:
    """Return a test of whether an address is taken."""
    taken = {record.address for record in state.agents_and_spares().values()}
    taken |= {address for node in state.nodes.values() for address in (node.builder_address, *node.addresses)}
    taken |= {gateway(config), *map(str, config.network.nameservers)}
    return lambda address: address in taken or state.unread.holds(address)


def unused_addresses(config: FleetConfig, state: State, key: AgentKey) -> list[str]:
    """Choose the addresses that an agent's probes forge. Agents get different ones while there are enough."""
    subnet, is_taken = config.network.subnet, taken_addresses(config, state)
    from_top = (str(subnet[-offset]) for offset in range(2, subnet.num_addresses))
    free = list(islice(filterfalse(is_taken, from_top), 16 * PROBE_ADDRESSES))
    free = free or [state.nodes[state.node_of(key)].builder_address]
    first = state.agent(key).uid * PROBE_ADDRESSES
    return [free[(first + number) % len(free)] for number in range(PROBE_ADDRESSES)]
