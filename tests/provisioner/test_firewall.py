"""What the rules let through, and that replacing them never lets more through."""

from ipaddress import IPv4Address, IPv4Network

import pytest

from kbfleet.config.schema import Destination
from kbfleet.domain.firewall import NetworkContext, Rule, guest_rules

AROUND = NetworkContext("10.77.0.0/22", "10.77.0.1", ["192.168.1.1"], ["192.168.1.10", "203.0.113.10"])
PLACES = {
    "nfs": ("10.77.0.1", 2049),
    "dns": ("192.168.1.1", 53),
    "node ssh": ("10.77.0.1", 22),
    "node api": ("192.168.1.10", 8006),
    "node on a public address": ("203.0.113.10", 443),
    "neighbour": ("10.77.0.9", 443),
    "lan": ("192.168.1.50", 443),
    "link-local": ("169.254.7.7", 443),
    "web": ("198.51.100.7", 443),
    "mail": ("198.51.100.7", 25),
}


def accepts(rules, address, port):
    for rule in rules:
        fields = dict(rule.fields)
        if not rule.enabled or fields["type"] != "out" or fields.get("proto", "tcp") != "tcp":
            continue
        ranges = [[int(end) for end in part.split(":")] for part in fields.get("dport", "1:65535").split(",")]
        if any(IPv4Address(address) in IPv4Network(network) for network in fields["dest"].split(",")) and any(
            ends[0] <= port <= ends[-1] for ends in ranges
        ):
            return rule.accepts
    return False


def reachable(rules):
    return {name for name, place in PLACES.items() if accepts(rules, *place)}


@pytest.mark.parametrize(
    ("egress", "expected"),
    [
        ("internet", {"nfs", "dns", "web", "mail"}),
        ("none", {"nfs"}),
        ((Destination(to="0.0.0.0/0", ports=["400-500"]),), {"nfs", "dns", "web"}),
        ((Destination(to="192.168.1.0/24"),), {"nfs", "dns", "lan"}),
        ((Destination(to="10.0.0.0/8"), "internet"), {"nfs", "dns", "web", "mail"}),
    ],
)
def test_what_an_agent_reaches(egress, expected):
    assert reachable(guest_rules(AROUND, egress)) == expected


def test_replacing_rules_opens_nothing_that_neither_list_opens(cluster):
    path, seen = f"/nodes/pve/qemu/{cluster.vm('labo-carol').vmid}/firewall/rules", set()

    def rules_now():
        return [Rule.read(rule) for rule in cluster.api_server.call("GET", path)]

    cluster.after_write.append(lambda: seen.update(reachable(rules_now())))
    cluster.set("workspaces.labo.egress", [{"to": "0.0.0.0/0", "ports": ["443"]}])
    cluster.apply()
    assert seen == {"nfs", "web", "mail", "node on a public address"}  # that is no node of this cluster
    assert "mail" not in reachable(rules_now())
