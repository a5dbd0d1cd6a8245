"""Compiles Proxmox's firewall settings into an nftables ruleset for the lab's bridges."""

import ipaddress
import logging
from collections.abc import Iterator, Sequence

from kblab.backend import BackendError, Firewall, FirewallFile, Nic
from kblab.vms import addresses
from kblab.vms.matches import FAMILIES, Ipsets, address_set, is_on, matches, members

log = logging.getLogger(__name__)

NODE_PORTS = "node*"
FIREWALL_BRIDGE_PORTS = "fwbr*"
# Not every kernel tracks connections in the bridge family, so the IP hooks do it and leave a mark.
# They do so with the firewall off too: a flow opened then survives the firewall being turned on.
TRACK_CONNECTIONS = """
table inet flows {
    chain track {
        type filter hook prerouting priority 0
        ct state established,related meta mark set 1
    }
}
"""
TAGGED = "ether type { 8021q, 8021ad }"
NEIGHBOUR_DISCOVERY = "icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert }"


def port_name(vmid: int, nic: Nic) -> str:
    return f"tap{vmid}i{nic.name.removeprefix('net')}"


def compile_ruleset(firewall: Firewall, node_addresses: Sequence[str]) -> str:
    """A script that replaces the ruleset in one step. A chain lets a packet pass by returning."""
    chains: dict[str, list[str]] = {}
    frames, senders, receivers = [], [], []
    if is_on(firewall.cluster.options, "enable"):
        for vmid, guest, nic in _filtered_nics(firewall):
            port = port_name(vmid, nic)
            ipsets = _visible_ipsets(firewall, guest)
            sources = _allowed_sources(firewall, guest, nic)
            chains[f"{port}_frames"] = list(_frames(firewall, guest, nic, sources))
            chains[f"{port}_out"] = list(_guest_out(guest, nic, sources, ipsets))
            chains[f"{port}_in"] = list(_guest_in(guest, nic, ipsets))
            frames.append(f'iifname "{port}" jump {port}_frames')
            senders.append(f'iifname "{port}" jump {port}_out')
            receivers.append(f'oifname "{port}" jump {port}_in')
        if is_on(firewall.node.options, "enable", default=True):
            chains["host_in"] = list(_host_in(firewall))
            receivers.append(
                f'oifname "{NODE_PORTS}" ip daddr {{ {", ".join(node_addresses)} }} jump host_in'
            )
            receivers.append(f'oifname "{NODE_PORTS}" meta protocol ip6 jump host_in')
    chains["forward"] = [
        "type filter hook forward priority -200",
        *_firewall_bridges(firewall),
        *frames,
        *_unfiltered_frames(firewall),
        "meta mark 1 accept",
        *senders,
        *receivers,
    ]
    lines = ["table bridge pve", "delete table bridge pve", "table bridge pve {"]
    for name, rules in chains.items():
        lines += [f"  chain {name} {{", *(f"    {rule.strip()}" for rule in rules), "  }"]
    return "\n".join([*lines, "}", ""])


def layer2_chains(firewall: Firewall) -> set[str]:
    """The guests' chains that Proxmox would have loaded into ebtables."""
    options = firewall.cluster.options
    if not (is_on(options, "enable") and is_on(options, "ebtables", default=True)) or _uses_nftables(
        firewall
    ):
        return set()
    return {f"{port_name(vmid, nic)}-OUT" for vmid, _, nic in _filtered_nics(firewall)}


def _firewall_bridges(firewall: Firewall) -> Iterator[str]:
    """With iptables each card with `firewall=1` has a bridge on the node, which hears it before any rule.

    Here one bridge on the node stands for those of a whole network, and hears nobody else.
    """
    if not _uses_nftables(firewall):
        for vmid, nics in firewall.nics.items():
            for port in (port_name(vmid, nic) for nic in nics if nic.firewall):
                yield f'iifname "{port}" oifname "{FIREWALL_BRIDGE_PORTS}" accept'
                yield f'iifname "{FIREWALL_BRIDGE_PORTS}" oifname "{port}" accept'
    yield f'iifname "{FIREWALL_BRIDGE_PORTS}" drop'
    yield f'oifname "{FIREWALL_BRIDGE_PORTS}" drop'


def _filtered_nics(firewall: Firewall) -> Iterator[tuple[int, FirewallFile, Nic]]:
    for vmid, guest in firewall.guests.items():
        if is_on(guest.options, "enable"):
            yield from ((vmid, guest, nic) for nic in firewall.nics.get(vmid, ()) if nic.firewall)


def _uses_nftables(firewall: Firewall) -> bool:
    return is_on(firewall.node.options, "nftables")


def _visible_ipsets(firewall: Firewall, own: FirewallFile) -> Ipsets:
    cluster = {name.lower(): entries for name, entries in firewall.cluster.ipsets.items()}
    cluster["management"] = [*cluster.get("management", ()), {"cidr": addresses.LAN}]
    guest = {name.lower(): entries for name, entries in own.ipsets.items()}
    return {
        **cluster,
        **guest,
        **{f"dc/{name}": entries for name, entries in cluster.items()},
        **{f"guest/{name}": entries for name, entries in guest.items()},
    }


def _allowed_sources(firewall: Firewall, guest: FirewallFile, nic: Nic) -> dict[int, str | None] | None:
    """The addresses that a card may send from, by IP version; None if it may use any."""
    entries = guest.ipsets.get(f"ipfilter-{nic.name}")
    if not is_on(guest.options, "ipfilter") and (entries is None or _uses_nftables(firewall)):
        return None
    networks = [*members(entries or ()), _link_local(nic.mac)]
    return {version: address_set(networks, version) for version in FAMILIES}


def _link_local(mac: str) -> ipaddress.IPv6Network:
    octets = bytearray.fromhex(mac.replace(":", ""))
    octets[0] ^= 2
    return ipaddress.IPv6Network(b"\xfe\x80" + bytes(6) + octets[:3] + b"\xff\xfe" + octets[3:])


def _unfiltered_frames(firewall: Firewall) -> list[str]:
    """iptables sees only untagged IP. nftables applies a guest's policy to everything but untagged ARP."""
    if _uses_nftables(firewall):
        return ["ether type arp accept"]
    return [f"{TAGGED} accept", "meta protocol != { ip, ip6 } accept"]


def _frames(
    firewall: Firewall, guest: FirewallFile, nic: Nic, sources: dict[int, str | None] | None
) -> Iterator[str]:
    """What is checked even on an established flow: with iptables, the work of ebtables."""
    if not (_uses_nftables(firewall) or is_on(firewall.cluster.options, "ebtables", default=True)):
        return
    if is_on(guest.options, "macfilter", default=True):
        yield f"ether saddr != {nic.mac} drop"
    if not _uses_nftables(firewall):
        # The lab knows one value of layer2_protocols, ARP.
        only_arp = "layer2_protocols" in guest.options
        yield f"{TAGGED} {'drop' if only_arp else 'return'}"
        if only_arp:
            yield "meta protocol != { ip, ip6, arp } drop"
    if sources is not None:
        yield f"arp saddr ip != {sources[4]} drop" if sources[4] else "meta protocol arp drop"


def _guest_out(
    guest: FirewallFile, nic: Nic, sources: dict[int, str | None] | None, ipsets: Ipsets
) -> Iterator[str]:
    if is_on(guest.options, "dhcp", default=True):
        yield "udp sport 68 udp dport 67 return"
    if not is_on(guest.options, "radv"):
        yield "icmpv6 type nd-router-advert drop"
    for version, allowed in (sources or {}).items():
        family = FAMILIES[version]
        yield f"{family} saddr != {allowed} drop" if allowed else f"meta protocol {family} drop"
    if is_on(guest.options, "ndp", default=True):
        yield f"{NEIGHBOUR_DISCOVERY} return"
    yield from _rules(guest, "out", ipsets, nic.name)
    yield _verdict(guest.options.get("policy_out", "ACCEPT"))


def _guest_in(guest: FirewallFile, nic: Nic, ipsets: Ipsets) -> Iterator[str]:
    if is_on(guest.options, "dhcp", default=True):
        yield "udp sport 67 udp dport 68 return"
    if is_on(guest.options, "ndp", default=True):
        yield f"{NEIGHBOUR_DISCOVERY} return"
    yield from _rules(guest, "in", ipsets, nic.name)
    yield _verdict(guest.options.get("policy_in", "DROP"))


def _host_in(firewall: Firewall) -> Iterator[str]:
    ipsets = _visible_ipsets(firewall, FirewallFile())
    ports = "22,8006,3128,5900:5999" + ("" if _uses_nftables(firewall) else ",60000:60050")
    management = [
        f"{match} return"
        for match in matches({"source": "+management", "proto": "tcp", "dport": ports}, ipsets)
    ]
    own = [*_rules(firewall.node, "in", ipsets), *_rules(firewall.cluster, "in", ipsets)]
    yield f"{NEIGHBOUR_DISCOVERY} return"
    yield from management + own if _uses_nftables(firewall) else own + management
    yield _verdict(firewall.cluster.options.get("policy_in", "DROP"))


def _rules(file: FirewallFile, direction: str, ipsets: Ipsets, card: str | None = None) -> Iterator[str]:
    """The enabled rules of one direction: a guest's for its `card`, or else the host's."""
    for rule in file.rules:
        if rule.get("type") != direction or not is_on(rule, "enable"):
            continue
        interface = rule.get("iface")
        if card and interface not in (None, "", card):
            continue
        prefix = f'oifname "{node_port(interface)}" ' if interface and not card else ""
        try:
            yield from (f"{prefix}{match} {_verdict(rule['action'])}" for match in matches(rule, ipsets))
        except (ValueError, TypeError, OSError, BackendError) as error:
            log.warning(
                "skipping firewall rule %s, as Proxmox skips one it cannot read: %s", dict(rule), error
            )


def node_port(bridge: str) -> str:
    return f"node-{bridge}"


def _verdict(action: str) -> str:
    # A bridge with no address cannot send a refusal, so REJECT drops, as with Proxmox's nftables firewall.
    return "return" if action == "ACCEPT" else "drop"
