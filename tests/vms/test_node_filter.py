"""The node's real scripts, with real packets. Needs root and nftables; namespaces stand in for the VMs."""

import json
import os
import socket
import subprocess
from dataclasses import replace

import pytest

from kbfleet.domain.firewall import Flow
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.scripts import python_script
from kbfleet.machines.scripts.forged_frames import BYPASS
from kbfleet.machines.ssh.shell import Result
from kbfleet.util.clock import Clock
from kblab.backend import FirewallFile
from tests.vms.test_lab_firewall import ALICE, ARP_ONLY, BOB, GATEWAY, PINNED, net, rule

__all__ = ["net"]


class Shell:
    def __init__(self, namespace, root):
        self.namespace, self.environment = namespace, os.environ | {"KBFLEET_ROOT": str(root)}

    def run(self, argv, *, input=b"", timeout=None):
        options = {"input": input, "env": self.environment}
        return Result(0, self.namespace.call(lambda: subprocess.check_output(argv, **options)), "")


@pytest.fixture
def load(net, tmp_path):
    """Loads the filter on the node, where alice alone is on the agents' network."""
    for folder in ("run", "var/lib/nfs", "var/lib/kbfleet/fleets/studio"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "var/lib/kbfleet/fleets/studio/state.json").write_text(json.dumps({"subnet": f"{ALICE}/32"}))

    def load(*clients):
        (tmp_path / "var/lib/nfs/etab").write_text("".join(f"/srv\t{client}(ro)\n" for client in clients))
        Shell(net.node.namespace, tmp_path).run(python_script("packet_filter"))

    return load


@pytest.fixture
def bridged(net):
    """Gives the node a firewall bridge, and alice a firewall that lets nothing out."""
    node = net.node.namespace
    net.switch.namespace.ip(f"link add fwbr1 up type veth peer name tap netns {node.thread_id}")
    net.switch.plug("fwbr1", "agents")
    node.sysctl("ipv4/conf/all/rp_filter", 2)
    node.ip("link add fwbr100i0 up type bridge", "link set tap master fwbr100i0 up")
    net.filter(ARP_ONLY)
    return net


def hears_a_broadcast(net, seconds):
    """Alice sends UDP from 0.0.0.0, which rp_filter lets by."""
    net.alice.namespace.ip("address flush dev eth0")
    with (
        net.node.namespace.socket(socket.SOCK_DGRAM) as ear,
        net.alice.namespace.socket(socket.SOCK_DGRAM) as mouth,
    ):
        ear.bind(("", 5000))
        ear.settimeout(seconds)
        mouth.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        mouth.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        mouth.sendto(b"hello", ("255.255.255.255", 5000))
        try:
            return ear.recv(10) == b"hello"
        except TimeoutError:
            return False
        finally:
            net.alice_takes(ALICE)


def test_a_guest_reaches_the_node_through_its_firewall_bridge_until_the_filter_is_loaded(bridged, load):
    assert (bridged.forged_frames_of_alice(), hears_a_broadcast(bridged, 60)) == ([BYPASS], True)
    load()
    assert (bridged.forged_frames_of_alice(), hears_a_broadcast(bridged, 0.5)) == ([], False)
    bridged.filter(PINNED)
    assert bridged.alice.reaches(GATEWAY, 2049)


def test_the_filter_leaves_alone_what_crosses_a_firewall_bridge(net, load):
    node, bob = net.node.namespace, net.bob.namespace
    bob.ip(
        f"link add eth1 up type veth peer name tap netns {node.thread_id}", "address add 10.9.0.2/24 dev eth1"
    )
    node.sysctl("bridge/bridge-nf-call-iptables", 1)
    node.sysctl("ipv4/conf/all/rp_filter", 2)
    node.ip(
        *(f"link add {name} up type bridge" for name in ("fwbr101i0", "vnet")),
        "link add fwln type veth peer name fwpr",
        *(f"link set {port} master fwbr101i0 up" for port in ("tap", "fwln")),
        "link set fwpr master vnet up",
        "address add 10.9.0.1/24 dev vnet",
    )
    load()
    assert net.bob.reaches("10.9.0.1", 22)


def test_nfs_is_open_to_the_agents_and_to_other_exports_clients_even_with_the_nodes_firewall_off(net, load):
    net.filter(node=FirewallFile({"enable": 0}))
    assert net.bob.reaches(GATEWAY, 2049)
    load("192.0.2.0/24", "2001:db8::/32")
    assert net.bob.is_kept_from(GATEWAY, 2049)
    assert net.alice.reaches(GATEWAY, 2049) and net.bob.reaches(GATEWAY, 22)
    for client in (BOB, "10.77.0.0/255.255.255.0", "*"):
        load(client)
        assert net.bob.reaches(GATEWAY, 2049)


def test_an_ended_connection_stays_closed_and_the_others_go_on(net, tmp_path):
    def carries(near, far, seconds):
        near.sendall(b"x")
        far.settimeout(seconds)
        try:
            return far.recv(1) == b"x"
        except TimeoutError:
            return False

    # SDN puts the firewall bridges in a conntrack zone of their own.
    zone = "table ip raw { chain in { type filter hook prerouting priority raw; ct zone set 1; }; }"
    net.switch.namespace.run("nft", zone)
    host = NodeMachine(Shell(net.switch.namespace, tmp_path), "studio", Clock())
    net.filter(PINNED)
    with (
        net.alice.connect(GATEWAY, 2049, 60) as nfs,
        net.node.listeners[2049].accept()[0] as nfs_server,
        net.alice.connect(GATEWAY, 8050, 60) as other,
        net.node.listeners[8050].accept()[0] as other_server,
        net.alice.namespace.socket(socket.SOCK_DGRAM) as udp,
    ):
        udp.sendto(b"x", (BOB, 53))
        unwanted = {Flow(6, GATEWAY, 8050), Flow(17, BOB, 53, answered=False)}
        rules = [rule("out", "ACCEPT", proto="tcp", dport="2049"), rule("out", "DROP")]
        net.filter(replace(PINNED, rules=rules))
        assert carries(other, other_server, 60)
        assert host.connections(ALICE) == {Flow(6, GATEWAY, 2049), *unwanted}
        host.end_connections(ALICE, unwanted)
        assert not (carries(other, other_server, 0.5) or carries(other_server, other, 0.5))
        assert carries(nfs_server, nfs, 60)
        assert host.connections(ALICE) == {Flow(6, GATEWAY, 2049)}
