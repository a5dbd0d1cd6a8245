"""The firewall and SDN, with their delays and traps."""

from dataclasses import replace

import pytest

from kblab.api import INSTANT
from kblab.backend import Vnet
from tests.support.lab_api import eventually, open_lab, refused

FILE = "/etc/pve/firewall/100.fw"


@pytest.fixture
def lab():
    with open_lab() as lab:
        yield lab


def protect(lab):
    vm = lab.make_vm()
    lab.admin.cluster.firewall.options.put(enable=1)
    vm.firewall.options.put(enable=1, ipfilter=1)
    vm.firewall.ipset.post(name="ipfilter-net0")
    vm.firewall.ipset("ipfilter-net0").post(cidr="10.0.0.5/32")
    files = lab.api.etc_pve()
    files.write_text(FILE, files.read_text(FILE).replace("[OPTIONS]\n", "[OPTIONS]\nlayer2_protocols: ARP\n"))
    return vm


def test_an_option_written_into_the_file_is_read_kept_and_cloned(lab):
    vm = protect(lab)
    with refused(400, "layer2_protocols"):
        vm.firewall.options.put(layer2_protocols="ARP")
    vm.firewall.options.put(dhcp=0)
    assert lab.finish(vm.clone.post(newid=101, pool="p")) == "OK"
    assert lab.node.qemu(101).firewall.options.get()["layer2_protocols"] == "ARP"
    files = lab.api.etc_pve()
    files.write_text(FILE, files.read_text(FILE).replace("layer2_protocols: ARP\n", ""))
    assert (lab.api.filtered_addresses(100), lab.api.filtered_addresses(101)) == (None, {"10.0.0.5"})
    assert lab.finish(vm.delete()) == "OK"
    assert "100.fw" not in files.listdir("/etc/pve/firewall")


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("cluster/firewall/options", {"enable": 0}),
        ("nodes/pve/qemu/100/firewall/options", {"delete": "enable"}),
        ("nodes/pve/qemu/100/config", {"net0": "virtio,bridge=vmbr0"}),
    ],
)
def test_each_of_the_three_switches_is_needed(lab, path, change):
    protect(lab)
    assert lab.api.filtered_addresses(100) == {"10.0.0.5"}
    lab.admin(path).put(**change)
    assert lab.api.filtered_addresses(100) is None


def test_under_nftables_the_set_alone_does_nothing(lab):
    protect(lab).firewall.options.put(ipfilter=0)
    assert lab.api.filtered_addresses(100) == {"10.0.0.5"}
    lab.admin.nodes("pve").firewall.options.put(nftables=1)
    assert lab.api.filtered_addresses(100) is None


def test_writes_wait_for_the_cycle_even_if_the_vm_starts():
    with open_lab(timing=replace(INSTANT, firewall_cycle=3600)) as lab:
        assert lab.finish(protect(lab).status.start.post()) == "OK"
        assert lab.api.filtered_addresses(100) is None and not lab.backend.firewalls
        lab.api.cycle_firewall()
        assert lab.backend.firewalls["pve"].guests[100].ipsets == {"ipfilter-net0": [{"cidr": "10.0.0.5"}]}


def test_the_cycle_turns_by_itself():
    with open_lab(timing=replace(INSTANT, firewall_cycle=0.05)) as lab:
        protect(lab)
        assert eventually(lambda: lab.api.filtered_addresses(100)) == {"10.0.0.5"}


def test_a_stalled_firewall_accepts_writes_and_applies_none(lab):
    lab.api.faults.stall_firewall()
    assert protect(lab).firewall.options.get()["enable"] == 1
    lab.api.cycle_firewall()
    assert lab.api.filtered_addresses(100) is None
    lab.api.faults.resume_firewall()
    assert lab.api.filtered_addresses(100) == {"10.0.0.5"}


def test_a_trial_of_the_datacenter_firewall_lapses():
    with open_lab(timing=replace(INSTANT, firewall_cycle=3600, timeout_factor=0.005)) as lab:
        lab.admin.cluster.firewall.options.put(enable=2)
        assert lab.backend.firewalls["pve"].cluster.options == {"enable": 1}
        eventually(
            lambda: lab.api.cycle_firewall() or lab.backend.firewalls["pve"].cluster.options == {"enable": 0}
        )


def test_ipsets(lab):
    ipsets = protect(lab).firewall.ipset
    members = ipsets("ipfilter-net0")
    members.post(cidr="10.0.1.5/24")
    assert [entry["cidr"] for entry in members.get()] == ["10.0.0.5", "10.0.1.0/24"]
    with refused(400, "address '10.0.0.5' already exists"):
        members.post(cidr="10.0.0.5")
    with refused(400, "IPSet 'ipfilter-net0' already exists"):
        ipsets.post(name="ipfilter-net0")
    members("10.0.1.0/24").delete()
    assert lab.api.filtered_addresses(100) == {"10.0.0.5"}
    with refused(500, "is not empty"):
        members.delete()
    members.delete(force=1)
    with refused(500, "no such IPSet 'ipfilter-net0'"):
        members.get()
    assert lab.api.filtered_addresses(100) == set()


def test_rules_go_on_top_disabled_and_are_addressed_by_position(lab):
    rules = lab.make_vm().firewall.rules

    def listed():
        return [(rule["comment"], rule["enable"]) for rule in rules.get()]

    for name in "abb":
        rules.post(type="out", action="DROP", comment=name, pos=5)
    assert listed() == [("b", 0), ("b", 0), ("a", 0)]
    digest = rules.get()[0]["digest"]
    rules(0).put(enable=1, digest=digest)
    with refused(500, "detected modified configuration"):
        rules(1).delete(digest=digest)
    rules(1).delete()
    rules(0).put(moveto=2)
    assert listed() == [("a", 0), ("b", 1)]
    with refused(500, "no rule at position 2"):
        rules(2).delete()


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"dport": 22}, "'dport' requires this property"),
        ({"proto": "icmp", "dport": 22}, "does not support ports"),
        ({"proto": "tcp", "dport": "1-5"}, "invalid port"),
        ({"proto": "tcp", "dport": ",".join(map(str, range(1, 17)))}, "too many entries"),
        ({"dest": "10.0.0.0/8,fc00::/7"}, "mixed ipv4/ipv6"),
        ({"dest": "+nope"}, "no such ipset"),
        ({"dest": "nope"}, "no such alias"),
        ({"action": "ALLOW"}, "unknown action"),
        ({"iface": "eth0"}, "iface"),
    ],
)
def test_bad_rules(lab, fields, text):
    rules = lab.make_vm().firewall.rules
    with refused(400, text):
        rules.post(**{"type": "out", "action": "DROP"} | fields)
    assert rules.get() == []


def test_a_security_group_is_spelt_out_for_the_backend(lab):
    groups = lab.admin.cluster.firewall.groups
    groups.post(group="agents")
    groups("agents").post(type="out", action="DROP", enable=1)
    lab.make_vm().firewall.rules.post(type="group", action="agents", enable=1)
    assert lab.api.firewall_in_force.guests[100].rules == [{"type": "out", "action": "DROP", "enable": 1}]


def declare_network(sdn):
    sdn.zones.post(type="simple", zone="z1")
    sdn.vnets.post(vnet="v1", zone="z1", **{"isolate-ports": 1})
    sdn.vnets("v1").subnets.post(type="subnet", subnet="10.77.0.0/24", gateway="10.77.0.1", snat=1)


def test_a_vnet_exists_only_once_applied(lab):
    sdn, vm = lab.pve.cluster.sdn, lab.make_vm()
    declare_network(sdn)
    [subnet] = sdn.vnets("v1").subnets.get(pending=1)
    assert (subnet["subnet"], subnet["state"]) == ("z1-10.77.0.0-24", "new")
    assert subnet["pending"] == {"gateway": "10.77.0.1", "snat": 1} and "gateway" not in subnet
    lab.api.call("PUT", "/nodes/pve/qemu/100/config", net0="virtio,bridge=v1")
    assert lab.finish(vm.status.start.post()) == "bridge 'v1' does not exist"
    assert lab.finish(sdn.put()) == lab.finish(vm.status.start.post()) == "OK"
    assert lab.backend.vnets["pve"] == [Vnet("v1", "10.77.0.1/24", snat=True, isolate_ports=True)]
    assert lab.node.sdn.zones("z1").content.get() == [{"vnet": "v1", "status": "available"}]
    assert [each["iface"] for each in lab.node.network.get(type="any_bridge")] == ["vmbr0", "v1"]


def test_the_apply_task_does_not_wait_for_the_reload():
    with open_lab(timing=replace(INSTANT, network_reload=3600)) as lab:
        declare_network(lab.pve.cluster.sdn)
        assert lab.finish(lab.pve.cluster.sdn.put()) == "OK"
        assert lab.node.sdn.zones("z1").content.get() == [{"vnet": "v1", "status": "pending"}]


def test_applying_commits_the_edits_of_others(lab):
    sdn = lab.pve.cluster.sdn
    lab.api.faults.pending_sdn_edit("theirs")
    assert [(zone["zone"], zone["state"]) for zone in sdn.zones.get(pending=1)] == [("theirs", "new")]
    assert sdn.zones.get(running=1) == []
    lab.finish(sdn.put())
    assert [(zone["zone"], zone.get("state")) for zone in sdn.zones.get(pending=1)] == [("theirs", None)]


def test_sdn_refusals_and_removal(lab):
    sdn = lab.pve.cluster.sdn
    declare_network(sdn)
    lab.finish(sdn.put())
    with refused(500, "already defined"):
        sdn.zones.post(type="simple", zone="z1")
    with refused(400, "longer than 8"):
        sdn.zones.post(type="simple", zone="muchtoolong")
    with refused(500, "is used by vnet v1"):
        sdn.zones("z1").delete()
    sdn.vnets("v1").put(alias="agents")
    assert sdn.vnets("v1").get(pending=1)["pending"] == {"alias": "agents"}
    sdn.vnets("v1").subnets("z1-10.77.0.0-24").delete()
    sdn.vnets("v1").delete()
    sdn.zones("z1").delete()
    assert [vnet["state"] for vnet in sdn.vnets.get(pending=1)] == ["deleted"]
    lab.finish(sdn.put())
    assert lab.backend.vnets["pve"] == []
