"""The firewall compiler's text. tests/vms/test_lab_firewall.py sends real packets through it."""

import ipaddress
import random

import pytest

from kblab.backend import Firewall, FirewallFile, Nic
from kblab.vms.matches import matches, members
from kblab.vms.nftables import compile_ruleset

CARD = Nic("net0", "BC:24:11:AA:BB:CC", "agents", firewall=True, link_down=False)
OWN_ADDRESS = {"ipfilter-net0": [{"cidr": "10.77.0.2"}]}


def chain(name, *, guest=None, node=None):
    guests = {100: guest} if guest else {}
    firewall = Firewall(FirewallFile({"enable": 1}), node or FirewallFile(), guests, {100: [CARD]})
    body = compile_ruleset(firewall, ["10.77.0.1"]).split(f"chain {name} {{\n")[1].split("\n  }")[0]
    return [line.strip() for line in body.splitlines()]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [""]),
        ({"proto": "tcp", "dport": "22,8000:8100"}, ["meta l4proto 6 th dport { 22, 8000-8100 }"]),
        ({"dest": "10.0.0.0/8,10.1.2.3"}, ["ip daddr { 10.0.0.0/8 }"]),
        ({"dest": "10.0.0.2-10.0.0.4"}, ["ip daddr { 10.0.0.2/31, 10.0.0.4/32 }"]),
        ({"dest": "10.0.0.1,fe80::/10"}, ["ip daddr { 10.0.0.1/32 }", "ip6 daddr { fe80::/10 }"]),
        ({"source": "10.0.0.1", "dest": "fe80::/10"}, []),
        ({"dest": "+empty"}, []),
        ({"source": "+Friends"}, ["ip saddr { 10.9.0.0/16 }"]),
    ],
)
def test_matches(rule, expected):
    assert matches(rule, {"empty": [], "friends": [{"cidr": "10.9.0.0/16"}]}) == expected


def test_the_most_specific_ipset_entry_decides():
    chance = random.Random(1)
    for _ in range(50):
        networks = [
            ipaddress.ip_network((chance.randrange(32), chance.randint(27, 32)), strict=False)
            for _ in range(6)
        ]
        excluded = {network: chance.random() < 0.4 for network in networks}
        found = members([{"cidr": str(network), "nomatch": int(out)} for network, out in excluded.items()])
        for address in map(ipaddress.ip_address, range(32)):
            best = max((n for n in excluded if address in n), key=lambda n: n.prefixlen, default=None)
            assert any(address in n for n in found) == (best is not None and not excluded[best])


def test_the_link_local_address_comes_from_the_mac():
    rules = chain("tap100i0_out", guest=FirewallFile({"enable": 1, "ipfilter": 1}, ipsets=OWN_ADDRESS))
    assert "ip6 saddr != { fe80::be24:11ff:feaa:bbcc/128 } drop" in rules


@pytest.mark.parametrize(("nftables", "enforced"), [(0, True), (1, False)])
def test_only_iptables_enforces_the_set_without_the_option(nftables, enforced):
    guest = FirewallFile({"enable": 1}, ipsets=OWN_ADDRESS)
    rules = chain("tap100i0_out", guest=guest, node=FirewallFile({"nftables": nftables}))
    assert ("ip saddr != { 10.77.0.2/32 } drop" in rules) == enforced


@pytest.mark.parametrize(("nftables", "verdicts"), [(0, ["drop", "return"]), (1, ["return", "drop"])])
def test_only_iptables_puts_host_rules_before_management(nftables, verdicts):
    no_ssh = {"type": "in", "action": "DROP", "enable": 1, "proto": "tcp", "dport": "22"}
    rules = chain("host_in", node=FirewallFile({"nftables": nftables}, [no_ssh]))
    assert [rule.split()[-1] for rule in rules if "dport { 22" in rule] == verdicts


def test_text_in_a_rule_never_reaches_nftables():
    odd = {"type": "out", "action": "DROP", "enable": 1, "proto": "tcp", "dport": "22 }; flush ruleset"}
    assert not any(
        "flush" in rule for rule in chain("tap100i0_out", guest=FirewallFile({"enable": 1}, [odd]))
    )
