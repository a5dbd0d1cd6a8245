"""The bridges that one node and its VMs are plugged into, and the firewall between their ports."""

import re
from collections.abc import Sequence
from contextlib import suppress

from kblab.backend import NO_FIREWALL, BackendError, Firewall
from kblab.vms import addresses, nftables
from kblab.vms.namespace import Namespace

_CONNTRACK_WORD = re.compile(r"-[LDfp]|--orig-(port-)?(src|dst)|ipv4|tcp|udp|[\d.]+")


class Switch:
    """Has no address of its own, so every packet that matters crosses a bridge's forward hook."""

    def __init__(self) -> None:
        self.namespace = Namespace()
        self.bridges: set[str] = set()
        with suppress(FileNotFoundError):
            self.namespace.sysctl("ipv6/conf/default/disable_ipv6", 1)
        self.namespace.sysctl("bridge/bridge-nf-call-iptables", 1)
        self.namespace.sysctl("bridge/bridge-nf-call-ip6tables", 1)
        self.namespace.run("nft", "-f", "-", text=nftables.TRACK_CONNECTIONS)
        self.filter(NO_FIREWALL, ())
        self.add_bridge(addresses.BRIDGE)

    def add_bridge(self, name: str) -> None:
        if name not in self.bridges:
            self.namespace.ip(f"link add name {_device(name)} up type bridge mcast_snooping 0")
            self.bridges.add(name)

    def remove_bridge(self, name: str) -> None:
        self.namespace.ip(f"link delete dev {_device(name)}")
        self.bridges.remove(name)

    def require_bridge(self, name: str) -> None:
        if name not in self.bridges:
            raise BackendError(f"bridge '{name}' does not exist")

    def plug(self, port: str, bridge: str, *, isolated: bool = False) -> None:
        self.namespace.ip(
            f"link set {port} master {_device(bridge)}",
            f"link set {port} type bridge_slave isolated {'on' if isolated else 'off'}",
        )

    def set_port(self, port: str, *, up: bool) -> None:
        self.namespace.ip(f"link set {port} {'up' if up else 'down'}")

    def connect(self, other: Namespace, device: str) -> None:
        """Give another namespace a cable to the node's own network."""
        self.namespace.ip(f"link add uplink up type veth peer name {device} netns {other.thread_id}")
        self.plug("uplink", addresses.BRIDGE)

    def set_cable(self, *, plugged: bool) -> None:
        self.set_port("uplink", up=plugged)

    def filter(self, firewall: Firewall, node_addresses: Sequence[str]) -> None:
        self.namespace.run("nft", "-f", "-", text=nftables.compile_ruleset(firewall, node_addresses))

    def conntrack(self, *arguments: str) -> str:
        """The node's `conntrack`: the connections that pass the guests' rules are tracked here."""
        if unknown := [word for word in arguments if not _CONNTRACK_WORD.fullmatch(word)]:
            raise BackendError(f"the lab's conntrack does not take {unknown[0]}")
        return self.namespace.run("conntrack", *arguments)


def _device(bridge: str) -> str:
    # A vnet may well be called "lo" or "uplink".
    return f"br-{bridge}"
