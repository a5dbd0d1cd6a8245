"""Races, locks, nodes that fail, and injected faults."""

import time
from dataclasses import replace

import pytest
import requests

from kblab.api import INSTANT, REALISTIC, STOCK_STORAGES, NodeSpec, StorageSpec
from tests.support.lab_api import eventually, open_lab, refused

# Nothing moves until a test asks for it.
HELD = replace(INSTANT, task_deferral=3600, statistics_cycle=3600)
NODES = [
    NodeSpec(name, storages=[*STOCK_STORAGES, StorageSpec("ceph", "rbd")]) for name in ("pve", "two", "three")
]


@pytest.fixture
def lab():
    with open_lab(timing=HELD) as lab:
        lab.clone = lab.make_template().clone.post
        yield lab


def test_two_clones_can_both_get_a_task_and_one_loses(lab):
    first, second = lab.clone(newid=100, pool="p"), lab.clone(newid=100, pool="p")
    assert lab.pve.cluster.nextid.get() == "100"
    with refused(403):
        lab.node.qemu(100).config.put(cores=2)
    assert lab.finish(first) == "OK"
    assert lab.finish(second) == "unable to create VM 100: config file already exists"


def test_another_tool_takes_the_id(lab):
    lab.api.faults.take_vmid(times=2)
    with refused(500, "unable to create VM 100: config file already exists"):
        lab.clone(newid=100, pool="p")
    with refused(500, "unable to create VM 101 - VM 101 already exists on node 'pve'"):
        lab.node.qemu.post(vmid=101, pool="p")
    lab.api.faults.take_vmid(in_task=True)
    assert lab.api.faults.unfired == ["vmid taken in task"]
    assert lab.finish(lab.clone(newid=102, pool="p")).endswith("config file already exists")
    assert {vm.vmid: vm.pool for vm in lab.api.vms().values()} == {900: "p", 100: None, 101: None, 102: None}
    assert lab.api.faults.unfired == []


def test_a_lost_reply_leaves_a_task_to_be_found(lab):
    lab.api.faults.lose_reply("POST", "/clone$")
    with refused(596):
        lab.clone(newid=100, pool="p")
    assert lab.node.tasks.get(typefilter="qmclone") == []
    [task] = lab.node.tasks.get(typefilter="qmclone", source="all")
    assert lab.finish(task["upid"]) == "OK"


def test_a_refusal_does_nothing_and_a_delay_holds_the_reply(lab):
    lab.api.faults.refuse("POST", "/clone$", 500, "no")
    with refused(500, "no"):
        lab.clone(newid=100, pool="p")
    assert lab.node.tasks.get(source="active") == []
    lab.api.faults.delay("GET", "^/version$", 0.2)
    started = time.monotonic()
    lab.pve.version.get()
    assert time.monotonic() - started >= 0.2


def test_a_failed_clone_cleans_up(lab):
    volumes = lab.api.volumes()
    lab.api.faults.storage_lock_timeout()
    assert lab.finish(lab.clone(newid=100, pool="p")) == (
        "clone failed: can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout"
    )
    lab.api.faults.task_failure("qmclone", "disk on fire")
    assert lab.finish(lab.clone(newid=100, pool="p")) == "clone failed: disk on fire"
    assert (set(lab.api.vms()), lab.api.volumes()) == ({900}, volumes)


def test_a_killed_clone_stays_locked_outside_the_pool(lab):
    lab.api.faults.kill_task("qmclone")
    assert lab.finish(lab.clone(newid=100, pool="p")) == "unexpected status"
    stub = lab.api.vms()[100]
    assert (stub.config["lock"], stub.pool) == ("clone", None)


def test_a_task_with_warnings_has_done_its_work(lab):
    lab.api.faults.task_warning("qmclone", "thin pool is filling")
    upid = lab.clone(newid=100, pool="p")
    assert lab.finish(upid) == "WARNINGS: 1"
    assert lab.node.tasks(upid).log.get()[0]["t"] == "WARN: thin pool is filling"
    assert lab.api.vms()[100].pool == "p"


def test_the_cluster_list_lags(lab):
    def listed():
        vm = lab.admin.cluster.resources.get(type="vm")[0]
        return vm.get("name"), vm["status"], vm.get("tags")

    lab.make_vm(running=True).config.put(tags="ours")
    assert listed() == (None, "unknown", "ours")
    lab.api.faults.reuse_vmid(100, "theirs")
    assert listed() == ("vm100", "running", None)
    assert lab.admin.nodes("pve").qemu(100).config.get()["name"] == "theirs"
    lab.api.refresh_statistics()
    assert listed() == ("theirs", "stopped", None)


def test_without_quorum_the_configuration_is_read_only(lab):
    vm = lab.make_vm()
    lab.api.faults.lose_quorum()
    assert lab.admin.cluster.status.get()[0]["quorate"] == 0
    with refused(500, "cluster not ready - no quorum?"):
        vm.config.put(cores=2)
    assert lab.finish(vm.status.start.post()) == "cluster not ready - no quorum?"
    lab.api.faults.regain_quorum()
    assert lab.finish(vm.status.start.post()) == "OK"


def test_a_shutdown_holds_the_lock_until_it_is_overruled():
    with open_lab(timing=replace(INSTANT, task_deferral=0, lock_factor=0.005, timeout_factor=100)) as lab:
        vm = lab.make_vm(running=True)
        pressed = []
        lab.backend.press_power_button = pressed.append
        shutdown = vm.status.shutdown.post()
        eventually(lambda: pressed)
        with refused(500, "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout"):
            vm.config.put(cores=2)
        vm.status.stop.post(**{"overrule-shutdown": 1})
        assert lab.finish(shutdown) == "received interrupt"


def test_allocations_on_one_storage_take_turns():
    with open_lab(timing=replace(HELD, allocation=0.02)) as lab:
        template = lab.make_template()
        upids = [template.clone.post(newid=vmid, pool="p") for vmid in range(100, 110)]
        started = time.monotonic()
        lab.api.wait_for_tasks()
        assert time.monotonic() - started >= 10 * 2 * 0.02  # a disk and a cloud-init drive each
        assert {lab.finish(upid) for upid in upids} == {"OK"}


def test_scaling_keeps_the_proportions():
    half = REALISTIC.scaled(0.5)
    assert (half.firewall_cycle, half.lock_factor, half.latency) == (5, 0.5, 0.01)


def test_only_shared_storage_clones_to_another_node():
    with open_lab(nodes=NODES) as lab, refused(500, "can't clone VM to node 'two' (VM uses local storage)"):
        lab.make_template().clone.post(newid=100, pool="p", target="two")
    with open_lab(nodes=NODES) as lab:
        assert lab.finish(lab.make_template("ceph").clone.post(newid=100, pool="p", target="two")) == "OK"
        with refused(500, "does not exist"):
            lab.node.qemu(100).config.get()
        assert lab.finish(lab.pve.nodes("two").qemu(100).status.start.post()) == "OK"
        used = {node["node"]: node["mem"] for node in lab.admin.nodes.get()}
        assert used["two"] - used["three"] == 512 << 20


def test_after_a_power_loss_only_onboot_vms_return(lab):
    lab.make_vm(100, running=True).config.put(onboot=1)
    lab.make_vm(101, running=True)
    interrupted = lab.node.qemu(101).resize.put(disk="scsi0", size="9G")
    lab.api.power_loss()
    assert not any(vm.running for vm in lab.api.vms().values())
    with pytest.raises(requests.ConnectionError):
        lab.pve.version.get()
    lab.api.power_on()
    assert [vm.vmid for vm in lab.api.vms().values() if vm.running] == [100]
    assert lab.finish(interrupted) == "unexpected status"
