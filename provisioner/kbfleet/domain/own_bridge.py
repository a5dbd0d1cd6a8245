"""What a node may lack when the agents are on a bridge of the operator's, `network.bridge`."""

import re
from ipaddress import IPv4Network

from kbfleet.config.schema import FleetConfig
from kbfleet.domain.network import gateway, nfs_address
from kbfleet.domain.observed import NodeFacts

_NAT = re.compile(r"-j (?:MASQUERADE|SNAT)\b|\b(?:masquerade|snat)\b")
_SOURCE = re.compile(r"(?:(?<!! )-s|saddr) (\d+\.\d+\.\d+\.\d+(?:/\d+)?)(?!\S)")
_CONNTRACK_ZONE = re.compile(r"fwbr.*(?:-j CT --zone|ct zone set)")


def bridge_warnings(
    config: FleetConfig, node: str, facts: NodeFacts, nat_rules: str, nftables: bool
) -> list[str]:
    """List what looks missing. These are no errors, since a router may do the same work."""
    bridge, subnet, address = config.network.bridge or "", config.network.subnet, nfs_address(config, facts)
    warnings = []
    if address and bridge not in facts.stable_macs:
        warnings.append(
            f"Bridge {bridge} on {node} has no physical port and no fixed MAC address, so starting or "
            "stopping one VM can stall the others' NFS. Add `hwaddress` to it in /etc/network/interfaces."
        )
    if address != gateway(config):
        return warnings
    if off := [name for name in (bridge, facts.uplink) if name and name not in facts.forwarding]:
        warnings.append(
            f"Node {node} is the agents' gateway, but IP forwarding is off on {' and '.join(off)}. "
            "Set `net.ipv4.ip_forward = 1` in /etc/sysctl.d."
        )
    if not _masquerades(nat_rules, subnet):
        warnings.append(
            f"Node {node} is the agents' gateway, but does not masquerade {subnet}. Unless your router has a "
            f"route to that network, add `iptables -t nat -A POSTROUTING -s {subnet} "
            f"-o {facts.uplink or 'UPLINK'} -j MASQUERADE`."
        )
    elif not (nftables or _CONNTRACK_ZONE.search(nat_rules)):
        warnings.append(
            f"Node {node} masquerades {subnet}, which fails for VMs with a firewall unless they have a "
            "conntrack zone. Add `iptables -t raw -I PREROUTING -i fwbr+ -j CT --zone 1`."
        )
    return warnings


def _masquerades(nat_rules: str, subnet: IPv4Network) -> bool:
    sources = (_SOURCE.search(line) for line in nat_rules.splitlines() if _NAT.search(line))
    return any(not source or subnet.subnet_of(IPv4Network(source[1], strict=False)) for source in sources)
