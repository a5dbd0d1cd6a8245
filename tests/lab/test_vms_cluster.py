"""The parts of a lab of two nodes that need no VM."""

import base64
import errno
import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from kblab import node_switches
from kblab.api import ApiServer, NodeSpec
from kblab.backend import Firewall, FirewallFile, Nic
from kblab.node_files import NodeFiles
from kblab.novm import NoVmBackend
from kblab.vms import addresses, images
from kblab.vms.machine import Hardware, command_line
from kblab.vms.nftables import layer2_chains
from tests.support.lab_api import eventually

FILE = "/etc/pve/priv/é"


@pytest.fixture
def api():
    with ApiServer(NoVmBackend(), nodes=[NodeSpec("pve"), NodeSpec("pve2")], witness=True) as api:
        yield api


def ask(answer, *request):
    number, error, result = json.loads(answer(json.dumps(["n", *request])))
    assert number == "n"
    return error or result


def test_a_nodes_requests_carry_any_bytes_and_errors_and_outlast_a_broken_line(api):
    answer, data = NodeFiles(api.etc_pve(), lambda: None).answer, base64.b64encode(bytes(range(256))).decode()
    assert ask(answer, "stat", FILE) == errno.ENOENT
    assert (answer('["n", "wri\n'), answer("\n")) == ("", "")
    assert (ask(answer, "create", FILE), ask(answer, "write", FILE, 0, data)) == (None, None)
    assert ask(answer, "read", FILE, 0, 4096) == data
    assert ask(answer, "write", FILE, 1 << 20, data) == errno.EFBIG
    assert ask(answer, "link", FILE) == errno.EIO


class Machine:
    """It mounts /etc/pve, looks at it, and then starts its guests, as a boot does."""

    is_running = False
    switch = SimpleNamespace(set_cable=lambda plugged: None)

    def power_on(self, on_request, on_command, on_file):
        self.is_running, self.on_command, self.on_file = True, on_command, on_file
        self.at_first = self.members()
        ask(on_file, "mount")
        eventually(lambda: "cluster" in self.members())
        on_request("start")

    def power_off(self):
        self.is_running = False

    def members(self):
        return json.loads(base64.b64decode(ask(self.on_file, "read", "/etc/pve/.members", 0, 4096)))


def test_the_api_and_etc_pve_follow_a_nodes_power_and_cable(api, monkeypatch):
    def online():
        return [node["status"] == "online" for node in api.call("GET", "/nodes")]

    monkeypatch.setattr(node_switches, "SECONDS_TO_JOIN", 0)
    machine, killed = Machine(), []
    backend = SimpleNamespace(nodes={"pve2": machine}, kill_guests=killed.append)
    node = node_switches.NodeSwitches("pve2", backend, api)
    node.cut_power()
    assert (killed, online()) == (["pve2"], [True, False])
    node.restore_power()
    assert (machine.at_first, online()) == ({"nodename": "pve2", "version": 0}, [True, True])
    status = json.loads(machine.on_command(["pvesh", "get", "/cluster/status", "--output-format", "json"]))
    assert [entry["name"] for entry in status if entry.get("local")] == ["pve2"]
    node.set_cable(plugged=False)
    assert (online(), ask(machine.on_file, "create", FILE)) == ([True, False], errno.EACCES)


def test_a_lab_of_one_node_shares_no_image_with_a_cluster(tmp_path):
    alone, cluster = (images.locate(tmp_path, "9", cluster=cluster) for cluster in (False, True))
    assert len({*alone.nodes.values(), *cluster.nodes.values()}) == 3
    assert alone.node_base != cluster.node_base


def test_a_nodes_recipe_gets_its_identity_and_its_filesystem_unchanged():
    settings = images._node_recipe(addresses.NODES[1], True).partition("# Runs first")[0]
    script = settings + 'printf %s "$NODE_NAME $NODE_ADDRESS $CARD_PREFIX $CLUSTER_PACKAGES $PMXCFS"'
    printed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    program = (images.RECIPES / "pmxcfs.py").read_text()
    assert printed == f"pve2 192.168.77.11 fe:ff:ff:77:01 ceph-common {program}"


def test_every_serial_port_has_a_number_besides_the_consoles():
    hardware = Hardware(Path("vmlinux"), 1, 512, Path("disk.qcow2"), [], None, list("abcd"))
    descriptors = dict.fromkeys(["monitor", *"abcd"], 3)
    assert "virtio-serial-pci,max_ports=5" in command_line(hardware, descriptors, Path("log"), kvm=False)


@pytest.mark.parametrize(
    ("cluster", "node", "guest", "chains"),
    [
        ({"enable": 1}, {}, {"enable": 1}, {"tap100i0-OUT"}),
        ({}, {}, {"enable": 1}, set()),
        ({"enable": 1, "ebtables": 0}, {}, {"enable": 1}, set()),
        ({"enable": 1}, {"nftables": 1}, {"enable": 1}, set()),
        ({"enable": 1}, {}, {}, set()),
    ],
)
def test_ebtables_has_a_chain_only_for_a_card_that_it_filters(cluster, node, guest, chains):
    card = Nic("net0", "BC:24:11:00:00:02", "agents", firewall=True, link_down=True)
    firewall = Firewall(FirewallFile(cluster), FirewallFile(node), {100: FirewallFile(guest)}, {100: [card]})
    assert layer2_chains(firewall) == chains
