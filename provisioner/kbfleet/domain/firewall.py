"""The firewall that a VM should have, as plain values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv4Network
from typing import Any

from kbfleet.config.schema import Destination, Egress
from kbfleet.domain.node_services import NFS, NodeService
from kbfleet.domain.property_strings import is_on

FIREWALL_DELAY = 12  # Proxmox applies writes every 10 s, and does not say when it has
COMMENT = "kbfleet"
NFS_PORT = NFS.port
IP_FILTER = "ipfilter-net0"
OPTIONS = {
    "enable": "1",
    "ipfilter": "1",
    "macfilter": "1",
    "dhcp": "0",  # on when unset, and then accepted ahead of the IP filter
    "ndp": "0",
    "radv": "0",
    "policy_in": "DROP",
    "policy_out": "DROP",  # also covers IPv6, which no rule accepts
}
NOT_INTERNET = (
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
)
_CLOSED = tuple(map(IPv4Network, NOT_INTERNET))
EVERYWHERE = ("0.0.0.0/1", "128.0.0.0/1")  # IPv4 alone, which a rule with no destination is not
ADDRESSES_PER_RULE = 20  # a rule's destination holds 512 characters
_PROTOCOLS = {"tcp": 6, "udp": 17}
_IGNORED = ("pos", "digest", "comment", "log", "ipversion", "enable")


@dataclass(frozen=True)
class Rule:
    fields: tuple[tuple[str, str], ...]
    enabled: bool = True
    is_ours: bool = field(default=False, compare=False)

    @classmethod
    def read(cls, listed: Mapping[str, Any]) -> "Rule":
        fields = sorted((key, str(value)) for key, value in listed.items() if key not in _IGNORED and value)
        return cls(tuple(fields), is_on(listed.get("enable")), listed.get("comment") == COMMENT)

    @property
    def accepts(self) -> bool:
        return ("action", "ACCEPT") in self.fields


@dataclass(frozen=True)
class GuestFirewall:
    options: Mapping[str, str]
    rules: tuple[Rule, ...]
    sources: frozenset[str] | None  # the anti-spoofing set; None if there is none

    def wrong_options(self) -> dict[str, str]:
        return {key: value for key, value in OPTIONS.items() if self.options.get(key) != value}

    @property
    def drops_tagged_frames(self) -> bool:
        """Without this option a frame tagged with VLAN 0 passes every rule, and Linux accepts it."""
        return self.options.get("layer2_protocols") == "ARP"

    def is_only_widened_by(self, rules: Sequence[Rule]) -> bool:
        """Check that `rules` allow all that this does. False where that is not plain to see."""
        old = [rule for rule in self.rules if rule.enabled]
        return not self.wrong_options() and old == [rule for rule in rules if rule in old or not rule.accepts]

    def filters_address(self, address: str) -> bool:
        return (
            self.sources == frozenset([address])
            and not {"enable", "ipfilter", "macfilter"} & self.wrong_options().keys()
        )


@dataclass(frozen=True)
class Flow:
    """Where a VM has a connection to."""

    protocol: int
    address: str
    port: int
    answered: bool = True


@dataclass(frozen=True)
class NetworkContext:
    subnet: str
    node: str  # the node's address on the agents' network
    nameservers: Sequence[str]
    node_addresses: Sequence[str]


def rule(direction: str, action: str, **fields: str) -> Rule:
    return Rule.read({"type": direction, "action": action, "enable": 1, **fields})


def node_rule(subnet: str, service: NodeService) -> Rule:
    """Make the rule that opens a service of a node, whose input is dropped once the firewall is on."""
    return rule("in", "ACCEPT", source=subnet, proto="tcp", dport=str(service.port))


INTERNET_RULE = rule("out", "ACCEPT", dest=",".join(EVERYWHERE))
# Earlier releases left this on the nodes, where it would shut out the clients of other exports.
OLD_NFS_DROP = rule("in", "DROP", proto="tcp", dport=str(NFS_PORT))
# It stays among a VM's rules, as drift, until the connections that they forbid have been ended.
REMINDER = replace(rule("out", "DROP"), enabled=False)


def allows(rules: Sequence[Rule], flow: Flow) -> bool:
    """Judge a connection by rules that `guest_rules` made."""
    return next((rule.accepts for rule in rules if _matches(dict(rule.fields), flow)), False)


def _matches(fields: Mapping[str, str], flow: Flow) -> bool:
    spans = (span.split(":") for span in fields.get("dport", "0:65535").split(","))
    return (
        fields["type"] == "out"
        and ("proto" not in fields or _PROTOCOLS[fields["proto"]] == flow.protocol)
        and any(IPv4Address(flow.address) in IPv4Network(network) for network in fields["dest"].split(","))
        and any(int(ends[0]) <= flow.port <= int(ends[-1]) for ends in spans)
    )


def guest_rules(
    network_context: NetworkContext, egress: Egress, services: Sequence[NodeService] = ()
) -> tuple[Rule, ...]:
    """Make a VM's firewall rules. First match wins, and what matches nothing is dropped."""
    entries = [egress] if isinstance(egress, str) else list(egress)
    listed = [entry for entry in entries if isinstance(entry, Destination)]
    rules = [rule("in", "ACCEPT", source=network_context.node, proto="tcp", dport="22")]
    rules += [
        rule("out", "ACCEPT", dest=network_context.node, proto="tcp", dport=str(service.port))
        for service in (NFS, *services)
    ]
    # Names alone get no DNS: the proxy looks them up, and a free resolver is a way out.
    if listed or "internet" in entries:
        servers = ",".join(network_context.nameservers)
        rules += [rule("out", "ACCEPT", dest=servers, proto=proto, dport="53") for proto in ("udp", "tcp")]
    # No list of destinations can open the nodes or the other agents.
    rules += _reject(
        [
            network_context.subnet,
            *(node for node in network_context.node_addresses if _is_exposed(node, listed)),
        ]
    )
    # A private network opens only when it is named: 0.0.0.0/0 does not include it.
    rules += [_accept(entry) for entry in listed if _is_private(entry.to)]
    rules += _reject(NOT_INTERNET)
    rules += [_accept(entry) for entry in listed if not _is_private(entry.to)]
    if "internet" in entries:
        rules.append(INTERNET_RULE)
    return tuple(rules)


def _is_private(network: IPv4Network) -> bool:
    return any(network.subnet_of(block) for block in _CLOSED)


def _is_exposed(address: str, listed: Sequence[Destination]) -> bool:
    """Other addresses are closed anyway; leaving them out spares rewriting every VM when one changes."""
    network = IPv4Network(address)
    return not _is_private(network) or any(network.subnet_of(entry.to) for entry in listed)


def _reject(networks: Iterable[str]) -> list[Rule]:
    names = list(networks)
    return [
        rule("out", "REJECT", dest=",".join(names[start : start + ADDRESSES_PER_RULE]))
        for start in range(0, len(names), ADDRESSES_PER_RULE)
    ]


def _accept(entry: Destination) -> Rule:
    dest = ",".join(EVERYWHERE) if entry.to.prefixlen == 0 else str(entry.to).removesuffix("/32")
    if not entry.ports:
        return rule("out", "ACCEPT", dest=dest)
    ports = ",".join(entry.ports).replace("-", ":")
    return rule("out", "ACCEPT", dest=dest, proto=entry.protocol, dport=ports)
