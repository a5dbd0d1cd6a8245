"""The scripts of the node's packet filter and of its NAT. tests/vms sends real packets through them."""

import re

import pytest

from kbfleet.machines.filter_files import filter_files
from kbfleet.machines.node import NodeMachine
from kbfleet.util.clock import Clock

NFT = 'if [ "$1" = -f ]; then cat > rules; else cat rules; fi'
NETGROUPS = """case $3 in
    desks) echo "desks (192.0.2.7,-,) (-,zoe,) (localhost,,example.org)" ;;
    anyone) echo "anyone ( ,zoe,)" ;;
    *) exit 2 ;;
esac"""


@pytest.fixture
def host(machine):
    (machine.root / "bin/getent").symlink_to(machine.root / "system_commands.sh")
    machine.put(
        {
            "answers/nft": NFT,
            "answers/getent": NETGROUPS,
            "answers/systemctl": "case $1 in is-enabled) cat enabled ;; list-units) ls active ;; esac",
            "enabled": "enabled\nenabled\n",
            "active/kb-filter.timer": "",
            "var/lib/kbfleet/fleets/studio/state.json": '{"subnet": "10.77.0.0/22"}',
            "var/lib/kbfleet/fleets/lycee/state.json": '{"subnet": "10.88.0.0/22"}',
            "var/lib/kbfleet/fleets/damaged/state.json": '{"sub',
        }
    )
    return NodeMachine(machine, "studio", Clock())


@pytest.mark.parametrize(
    ("clients", "admitted"),
    [
        ([], set()),
        (["10.77.0.3", "192.0.2.7", "198.51.100.9/24"], {"192.0.2.7/32", "198.51.100.0/24"}),
        (["192.0.2.0/255.255.255.0", "192.0.2.7"], {"192.0.2.0/24"}),
        (["2001:db8::/32", "[fd00::1]"], {"2001:db8::/32", "fd00::1/128"}),
        (["LocalHost", "no..name"], {"127.0.0.1/32"}),
        (["@desks"], {"192.0.2.7/32", "127.0.0.1/32"}),
    ],
)
def test_nfs_is_kept_for_every_fleet_and_for_the_clients_of_other_exports(host, machine, clients, admitted):
    machine.put(
        {"var/lib/nfs/etab": "".join(f"/srv/my\\040films\t{client}(ro,sync)\n" for client in clients)}
    )
    host.set_up_filter()
    found = set(re.findall(r"[\da-f.:]+/\d+", machine.read("rules"))) - {"::1/128"}
    assert found == {"10.77.0.0/22", "10.88.0.0/22", *admitted}
    assert host.facts([]).unlisted_clients == set()


@pytest.mark.parametrize(
    "client", ["*", "*.example.org", "desk?", "desk[12]", "gss/krb5", "@anyone", "@gone"]
)
def test_a_client_whose_addresses_cannot_be_listed_is_not_shut_out(host, machine, client):
    machine.put({"var/lib/nfs/etab": f"/srv\t192.0.2.7(ro)\n/srv\t{client}(ro)\n"})
    host.set_up_filter()
    assert re.search(r"chain nfs \{\s+accept\n", machine.read("rules"))
    assert host.facts([]).unlisted_clients == {client}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda machine: machine.put({"rules": ""}),
        lambda machine: machine.put({"enabled": "disabled\nenabled\n"}),
        lambda machine: (machine.root / "active/kb-filter.timer").unlink(),
    ],
    ids=["flushed", "not loaded at boot", "timer stopped"],
)
def test_the_filter_counts_only_while_it_is_in_force_to_stay(host, machine, spoil):
    host.set_up_filter()
    facts = host.facts([])
    assert (facts.filter_files, facts.filtered_subnets) == (filter_files(), {"10.77.0.0/22", "10.88.0.0/22"})
    spoil(machine)
    assert host.facts([]).filtered_subnets == set()


@pytest.mark.parametrize(("value", "expected"), [("0", False), ("1", True), ("2", True)])
def test_rp_filter_is_read(host, machine, value, expected):
    machine.put({"proc/sys/net/ipv4/conf/all/rp_filter": f"{value}\n"})
    assert host.facts([]).checks_sources == expected


def test_repeated_nat_rules_of_the_subnet_go_and_those_of_others_stay(host, machine):
    ours, theirs = (f"POSTROUTING -s 10.{n}.0.0/22 -o vmbr0 -j SNAT --to-source 192.0.2.10" for n in (77, 88))
    zone = "PREROUTING -i fwbr+ -j CT --zone 1"
    tables = {"nat": f"-A {ours}\n-A {theirs}\n" * 3, "raw": f"-A {zone}\n" * 6}
    machine.put({**tables, "answers/iptables-save": 'cat "$2"'})
    host.drop_repeated_nat("10.77.0.0/22")
    pair = [f"iptables -w -t raw -D {zone}", f"iptables -w -t nat -D {ours}"]
    assert machine.calls("iptables ") == pair * 2


def test_removing_the_network_drops_the_repeats_first(cluster):
    cluster.fleet().destroy(remove_network=True, allow=["sdn"])
    assert cluster.writes.index(("nat", "10.77.0.0/22")) < cluster.writes.index(("PUT", "/cluster/sdn"))
