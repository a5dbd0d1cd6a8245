"""Firewall configuration as written, and what it amounts to."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kblab.api.errors import failure
from kblab.backend import Firewall, FirewallFile

Entry = dict[str, Any]  # a rule or a member of an ipset; replaced on a change, never edited


@dataclass
class FirewallConfig:
    options: dict[str, Any] = field(default_factory=dict)
    rules: list[Entry] = field(default_factory=list)
    ipsets: dict[str, list[Entry]] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)  # of ipsets, or of a security group

    def copy(self) -> "FirewallConfig":
        ipsets = {name: list(entries) for name, entries in self.ipsets.items()}
        return FirewallConfig(dict(self.options), list(self.rules), ipsets, dict(self.comments))

    def as_written(self) -> FirewallFile:
        copy = self.copy()
        return FirewallFile(copy.options, copy.rules, copy.ipsets)

    def compile(self, groups: Mapping[str, "FirewallConfig"]) -> FirewallFile:
        """With security groups spelt out, and without `forward` rules, which iptables ignores."""
        rules: list[Entry] = []
        for rule in self.rules:
            if rule["type"] != "group":
                rules.append(rule)
            elif rule["enable"] and rule["action"] in groups:
                interface = {"iface": rule["iface"]} if "iface" in rule else {}
                rules += [member | interface for member in groups[rule["action"]].rules]
        copy = self.copy()
        return FirewallFile(copy.options, [rule for rule in rules if rule["type"] != "forward"], copy.ipsets)


def digest_of(value: object) -> str:
    return hashlib.sha1(repr(value).encode()).hexdigest()


def require_digest(value: object, digest: str | None) -> None:
    if digest and digest != digest_of(value):
        raise failure("detected modified configuration - file changed by other user? Try again.")


def filtered_addresses(firewall: Firewall, vmid: int) -> set[str] | None:
    """The source addresses that net0 is held to, or None if it can claim any."""
    guest = firewall.guests.get(vmid)
    nic = next((nic for nic in firewall.nics.get(vmid, ()) if nic.name == "net0"), None)
    if not (firewall.cluster.options.get("enable") and guest and guest.options.get("enable")):
        return None
    if not (nic and nic.firewall):
        return None
    uses_nftables = firewall.node.options.get("nftables")
    stops_tagged_frames = firewall.cluster.options.get("ebtables", 1) and "layer2_protocols" in guest.options
    if not (uses_nftables or stops_tagged_frames):
        return None
    entries: Sequence[Mapping[str, Any]] | None = guest.ipsets.get("ipfilter-net0")
    set_suffices = entries is not None and not uses_nftables
    if not (guest.options.get("ipfilter") or set_suffices):
        return None
    return {entry["cidr"] for entry in entries or () if not entry.get("nomatch")}
