"""Three nodes: their votes, their one /etc/pve, and VMs that go from one to another."""

import errno
import json
import stat
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest
import requests

from kblab.api import INSTANT, STOCK_STORAGES, NodeSpec, StorageSpec
from tests.support.lab_api import TEMPLATE, open_lab, refused

STORAGES = [
    *STOCK_STORAGES,
    StorageSpec("ceph", "rbd", settings={"pool": "vms"}),
    StorageSpec("files", "dir"),
]
NODES = [NodeSpec(name, storages=STORAGES) for name in ("pve", "two", "three")]
RECORD = "/etc/pve/priv/record"


@pytest.fixture
def lab():
    with open_lab(nodes=NODES, timing=replace(INSTANT, firewall_cycle=3600, statistics_cycle=3600)) as lab:
        yield lab


@pytest.fixture
def on_two(lab):
    """VM 100 runs on the node `two`, from shared storage."""
    lab.finish(lab.make_template("ceph", onboot=1).clone.post(newid=100, pool="p", target="two", name="vm"))
    lab.api.call("POST", "/nodes/two/qemu/100/status/start")


@contextmanager
def failing(number):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == number


def conf(node, vmid=100):
    return f"/etc/pve/nodes/{node}/qemu-server/{vmid}.conf"


def members(lab, node):
    return json.loads(lab.api.etc_pve(node).read_text("/etc/pve/.members"))


def listed(lab):
    vm = lab.pve.cluster.resources.get(type="vm")[0]
    return vm["node"], vm.get("name"), vm["status"]


def log_of(lab, upid):
    return "\n".join(line["t"] for line in lab.node.tasks(upid).log.get())


def test_a_lone_node_names_no_cluster_and_writes_as_soon_as_it_boots():
    with open_lab() as lab:
        lab.api.etc_pve().write_text(RECORD, "kept")
        lab.api.power_loss()
        assert members(lab, "pve") == {"nodename": "pve", "version": 0}
        lab.api.etc_pve().write(RECORD, 4, b" too")
        assert lab.api.etc_pve().read_text(RECORD) == "kept too"


@pytest.mark.parametrize("lose", ["set_online", "power_loss"])
def test_a_lost_node_is_offline_and_its_vms_are_listed_as_they_were(lab, on_two, lose):
    lab.api.set_online("two", False) if lose == "set_online" else lab.api.power_loss("two")
    lab.api.refresh_statistics()
    cluster, *nodes = lab.admin.cluster.status.get()
    assert (cluster["quorate"], [node["online"] for node in nodes]) == (1, [1, 0, 1])
    assert [node["status"] for node in lab.pve.nodes.get()] == ["online", "offline", "online"]
    assert [node["online"] for node in members(lab, "three")["nodelist"].values()] == [1, 0, 1]
    with refused(595, "No route to host"):
        lab.pve.nodes("two").qemu(100).config.get()
    assert lab.api.vms()[100].running == (lose == "set_online")
    assert listed(lab) == ("two", "vm", "running")
    lab.api.expire_statistics()
    assert listed(lab) == ("two", None, "unknown")


def test_a_node_with_no_quorum_reads_old_files_and_changes_none(lab):
    here, there = lab.api.etc_pve("pve"), lab.api.etc_pve("two")
    here.write_text(RECORD, "old")
    lab.api.set_online("two", False)
    here.write_text(RECORD, "new")
    assert (there.read_text(RECORD), stat.filemode(there.stat(RECORD).mode)) == ("old", "-r--------")
    assert (members(lab, "two")["nodename"], members(lab, "two")["cluster"]["quorate"]) == ("two", 0)
    for change in (
        lambda: there.write_text(RECORD, "mine"),
        lambda: there.truncate(RECORD, 0),
        lambda: there.remove(RECORD),
        lambda: there.rename(RECORD, f"{RECORD}2"),
        lambda: there.mkdir("/etc/pve/priv/lock/ours"),
    ):
        with failing(errno.EACCES):
            change()
    lab.api.set_online("two", True)
    assert there.read_text(RECORD) == "new"


def test_two_lost_nodes_cost_the_third_its_quorum(lab):
    lab.api.power_loss("two")
    lab.api.set_online("three", False)
    assert lab.admin.cluster.status.get()[0]["quorate"] == 0
    with refused(500, "no quorum"):
        lab.node.qemu.post(vmid=102, pool="p")
    with failing(errno.EACCES):
        lab.api.etc_pve().create(RECORD)


@pytest.mark.parametrize(("witness", "quorate"), [(False, 0), (True, 1)])
def test_one_of_two_nodes_has_quorum_only_with_a_witness(witness, quorate):
    with open_lab(nodes=NODES[:2], witness=witness) as lab:
        lab.api.set_online("two", False)
        assert [members(lab, node)["cluster"]["quorate"] for node in ("pve", "two")] == [quorate, 0]


def test_clients_of_a_dead_node_must_turn_to_another(lab):
    lab.api.power_loss("pve")
    with pytest.raises(requests.ConnectionError):
        lab.pve.version.get()
    lab.api.answer_from("three")
    assert [node["name"] for node in lab.admin.cluster.status.get() if node.get("local")] == ["three"]


def test_a_vm_taken_from_a_dead_node_starts_elsewhere_and_stays_there(lab, on_two):
    lab.api.power_loss("two")
    lab.api.etc_pve().rename(conf("two"), conf("three"))
    assert lab.finish(lab.pve.nodes("three").qemu(100).status.start.post()) == "OK"
    returning = lab.api.etc_pve("two")
    assert "name: vm\n" in returning.read_text(conf("two"))
    assert "cluster" not in members(lab, "two") and "corosync.conf" in returning.listdir("/etc/pve")
    lab.api.start_voting("two")
    assert returning.listdir("/etc/pve/nodes/two/qemu-server") == []
    lab.api.power_on("two")
    assert (lab.backend.boots[100].node, lab.api.vms()[100].running) == ("three", True)


def test_a_vm_taken_from_a_live_node_runs_on_there(lab, on_two):
    lab.api.set_online("two", False)
    lab.api.etc_pve().rename(conf("two"), conf("pve"))
    assert lab.node.qemu(100).status.current.get()["status"] == "stopped"
    assert (lab.api.strays("two"), lab.backend.is_running(100)) == ({100}, True)
    assert lab.finish(lab.node.qemu(100).status.start.post()) == "OK"
    lab.api.power_loss("two")
    assert (lab.api.strays("two"), lab.api.vms()[100].running) == (set(), True)


def test_a_vm_cannot_be_copied_to_another_node(lab, on_two):
    with failing(errno.EEXIST):
        lab.api.etc_pve().create(conf("three"))
    with failing(errno.ENOENT):
        lab.api.etc_pve().rename(conf("three"), conf("pve"))


def test_a_node_that_boots_with_no_quorum_starts_its_guests_once_it_has_it(lab, on_two):
    lab.api.power_loss("two")
    lab.api.set_online("two", False)
    lab.api.power_on("two")
    assert not lab.api.vms()[100].running
    lab.api.set_online("two", True)
    assert lab.api.vms()[100].running


def test_a_migrated_vm_keeps_everything_but_has_no_firewall_until_its_new_nodes_cycle(lab):
    template, vm = lab.make_template("ceph"), lab.make_vm()
    vm.firewall.options.put(enable=1)
    lab.api.cycle_firewall()
    before, volumes = lab.api.vms()[100], lab.api.volumes()
    for moved in (vm, template):
        assert lab.finish(moved.migrate.post(target="two")) == "OK"
    assert (lab.api.vms()[100], lab.api.volumes()) == (replace(before, node="two"), volumes)
    lab.api.cycle_firewall("three")
    assert 100 not in lab.api.firewall_in_force.guests
    lab.api.cycle_firewall("two")
    assert lab.api.firewall_in_force.guests[100].options == {"enable": 1}


def test_the_early_refusals_of_a_migration(lab):
    vm = lab.make_vm(running=True)
    with refused(400, "target: target is local node."):
        vm.migrate.post(target="pve")
    with refused(500, "no such cluster node 'four'"):
        vm.migrate.post(target="four")
    with refused(500, "can't migrate running VM without --online"):
        vm.migrate.post(target="two")
    lab.api.call("PUT", "/nodes/pve/qemu/100/config", lock="backup")
    with refused(500, "VM is locked (backup)"):
        vm.migrate.post(target="two")
    lab.api.faults.lose_quorum()
    with refused(500, "no quorum"):
        vm.migrate.post(target="two")
    lab.api.faults.drop_privilege("VM.Migrate")
    with refused(403, "/vms/100, VM.Migrate"):
        vm.migrate.post(target="two")


def test_the_target_needs_the_storage():
    with open_lab(nodes=[NODES[0], NodeSpec("two")]) as lab, refused(500, "'ceph' is not available on node"):
        lab.make_template("ceph").migrate.post(target="two")


def test_local_disks_are_copied_to_the_target(lab):
    def owners_on(node):
        return {volume["vmid"] for volume in lab.admin.nodes(node).storage("local-lvm").content.get()}

    assert lab.finish(lab.make_vm().migrate.post(target="two")) == "OK"
    assert (owners_on("pve"), owners_on("two")) == ({TEMPLATE}, {100})
    assert lab.finish(lab.pve.nodes("two").qemu(100).status.start.post()) == "OK"


def test_only_the_log_says_why_a_migration_was_aborted(lab):
    template, vm = lab.make_template("files"), lab.make_vm()
    lab.api.power_loss("three")
    before = lab.api.vms()
    for moved, target, reason in (
        (vm, "two", "as it's a clone of 'base-900-disk-0.qcow2'"),
        (template, "two", "referenced by linked clone(s)"),
        (vm, "three", "Can't connect to destination address"),
    ):
        upid = moved.migrate.post(target=target)
        assert lab.finish(upid) == "migration aborted"
        assert reason in log_of(lab, upid)
    assert lab.api.vms() == before


def test_a_killed_migration_leaves_the_vm_locked_where_it_was(lab):
    lab.api.faults.kill_task("qmigrate")
    assert lab.finish(lab.make_vm().migrate.post(target="two")) == "unexpected status"
    assert (lab.api.vms()[100].node, lab.api.vms()[100].config["lock"]) == ("pve", "migrate")


def test_a_storage_has_the_same_settings_in_the_api_and_in_its_file(lab):
    assert lab.admin.storage("ceph").get()["pool"] == "vms"
    text = lab.api.etc_pve("two").read_text("/etc/pve/storage.cfg")
    assert "rbd: ceph\n\tcontent images,rootdir\n\tkrbd 0\n\tpool vms\n\n" in text


def test_a_lock_folder_is_its_makers_for_two_minutes(lab, monkeypatch):
    ours, theirs, lock = lab.api.etc_pve("pve"), lab.api.etc_pve("two"), "/etc/pve/priv/lock/ours"
    ours.mkdir(lock)
    with failing(errno.EEXIST):
        theirs.mkdir(lock)
    later = int(time.time()) + 121
    for modified in (0, later):
        with failing(errno.EACCES):
            theirs.utime(lock, modified)
    monkeypatch.setattr(time, "time", lambda: later)
    theirs.utime(lock, 0)
    assert ours.listdir("/etc/pve/priv/lock") == []
