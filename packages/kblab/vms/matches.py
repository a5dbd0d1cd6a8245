"""Turns the fields of one Proxmox firewall rule into nftables matches."""

import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from typing import Any

from kblab.backend import BackendError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Ipsets = Mapping[str, Sequence[Mapping[str, Any]]]
FAMILIES = {4: "ip", 6: "ip6"}
PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "icmpv6": 58, "ipv6-icmp": 58}


def is_on(options: Mapping[str, Any], name: str, *, default: bool = False) -> bool:
    return bool(int(options.get(name, default)))


def members(entries: Sequence[Mapping[str, Any]]) -> list[Network]:
    """What an ipset matches. The most specific entry decides, so `nomatch` cuts holes."""
    parsed = [
        (ipaddress.ip_network(entry["cidr"], strict=False), is_on(entry, "nomatch")) for entry in entries
    ]
    networks: list[Any] = []
    for network, excluded in sorted(parsed, key=lambda pair: pair[0].prefixlen):
        if not excluded:
            networks.append(network)
            continue
        for wider in [other for other in networks if other.version == network.version]:
            if wider.supernet_of(network):
                networks.remove(wider)
                networks.extend(wider.address_exclude(network))
    return networks


def address_set(networks: Sequence[Network], version: int) -> str | None:
    """An nftables set of the networks of one IP version, or None if there are none."""
    chosen: list[Any] = [network for network in networks if network.version == version]
    return _braces(list(ipaddress.collapse_addresses(chosen))) if chosen else None


def matches(rule: Mapping[str, Any], ipsets: Ipsets) -> list[str]:
    """One match for each IP version that the rule can apply to."""
    ends = {
        side: _networks(str(rule[key]), ipsets)
        for key, side in (("source", "saddr"), ("dest", "daddr"))
        if rule.get(key)
    }
    service = _service(rule)
    if not ends:
        return [" ".join(service)]
    found = []
    for version, family in FAMILIES.items():
        sets = {side: address_set(networks, version) for side, networks in ends.items()}
        if all(sets.values()):
            found.append(" ".join([*(f"{family} {side} {text}" for side, text in sets.items()), *service]))
    return found


def _networks(text: str, ipsets: Ipsets) -> list[Network]:
    if text.startswith("+"):
        return members(ipsets.get(text[1:].lower(), ()))
    networks: list[Network] = []
    for part in text.split(","):
        first, dash, last = part.strip().partition("-")
        if dash:
            networks += ipaddress.summarize_address_range(
                ipaddress.ip_address(first), ipaddress.ip_address(last)
            )
        else:
            networks.append(ipaddress.ip_network(first, strict=False))
    return networks


def _service(rule: Mapping[str, Any]) -> list[str]:
    name = str(rule.get("proto", ""))
    if not name:
        return []
    number = int(name) if name.isdigit() else PROTOCOLS.get(name) or socket.getprotobyname(name)
    parts = [f"meta l4proto {number}"]
    if number in (PROTOCOLS["icmp"], PROTOCOLS["icmpv6"]):
        kind = str(rule.get("icmp-type") or rule.get("dport") or "any")
        if not re.fullmatch(r"[a-z0-9-]+", kind):
            raise BackendError(f"invalid icmp-type '{kind}'")
        header = "icmp" if number == PROTOCOLS["icmp"] else "icmpv6"
        return parts if kind == "any" else [*parts, f"{header} type {kind}"]
    return parts + [f"th {side} {_ports(str(rule[side]))}" for side in ("sport", "dport") if rule.get(side)]


def _ports(text: str) -> str:
    def number(port: str) -> str:
        return str(int(port) if port.isdigit() else socket.getservbyname(port))

    return _braces(["-".join(map(number, span.split(":"))) for span in text.split(",")])


def _braces(items: Sequence[object]) -> str:
    return "{ " + ", ".join(map(str, items)) + " }"
