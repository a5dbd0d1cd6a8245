"""Vaults on RBD, as the provisioner plans, applies and reports them."""

import json
import os

import pytest

from kbfleet.config.backings import Loop, LvmThin, Rbd, Zfs, parse_backing
from kbfleet.domain.observed import PoolHealth
from kbfleet.domain.state import WorkspaceRecord
from kbfleet.errors import CommandError, PreflightError
from kbfleet.machines.node import NodeMachine
from kbfleet.util.clock import Clock
from tests.support.simulated_cluster import Cluster

FLEET = """\
workspaces:
  atelier:
    node: pve
    services: [anthropic]
    agents:
      alice: {program: claude-code}
"""
STAY = json.dumps({"version": 1, "workspace": "w", "fleet": "studio", "volume": "kb-w-1", "state_size": 9})


@pytest.fixture
def pair(tmp_path):
    with Cluster(tmp_path, nodes=("pve", "pvf")) as cluster:
        cluster.declare(FLEET, storage='{vaults: "rbd:ceph"}')
        yield cluster


@pytest.fixture
def host(machine):
    return NodeMachine(machine, "studio", Clock())


def order(cluster, *kinds):
    return [write[0] for write in cluster.writes if write[0] in kinds]


@pytest.mark.parametrize(
    ("text", "backing"),
    [
        ("Loop", Loop()),
        ("lvm-thin:pve/data", LvmThin("pve/data")),
        ("ZFS: tank/a", Zfs("tank/a")),
        ("RBD: Ceph-1", Rbd("Ceph-1")),
    ],
)
def test_a_backing_reads_and_writes_back(text, backing):
    assert parse_backing(text) == parse_backing(str(backing)) == backing


@pytest.mark.parametrize("text", ["rbd", "rbd:", "rbd:pool/name", "rbd:-x", "rbd:a b", "ceph:a", "loop:a"])
def test_a_wrong_backing_names_the_right_ones(text):
    with pytest.raises(ValueError, match="or rbd:STORAGE"):
        parse_backing(text)


def test_a_vault_on_rbd_is_made_grown_renamed_archived_and_erased(pair):
    system = pair.nodes["pve"]
    pair.apply()
    (volume,) = system.ceph.volumes
    # `kb` mounts it, and the queue and the counts lie in it.
    assert order(pair, "mount", "services") == ["mount", "services"]
    assert (pair.plan(), system.volumes, system.ceph.holders) == ({}, {}, {volume: "pve"})

    room = system.ceph.state_sizes[volume]
    pair.set("workspaces.atelier.task_storage", "9G")
    assert "make room" in pair.plan()["vault atelier"]
    pair.set("workspaces.atelier.vault_size", "2G")
    pair.apply()
    assert (system.ceph.volumes[volume], pair.plan()) == (2 << 30, {})
    assert system.ceph.state_sizes[volume] > room + (8 << 30)

    pair.writes.clear()
    pair.path.write_text(pair.path.read_text().replace("  atelier:", "  labo:\n    renamed_from: atelier"))
    pair.apply()
    assert order(pair, "down", "unmount", "mount", "services") == ["down", "mount", "services"]
    assert (system.rbd_vaults, pair.plan()) == ({"labo": volume}, {})

    pair.fleet().remove_workspace("labo")
    assert (list(system.ceph.volumes), system.ceph.holders, system.rbd_vaults) == ([volume], {}, {})
    pair.fleet().purge_workspace("labo")
    assert (system.ceph.volumes, order(pair, "erase backups")) == ({}, ["erase backups"] * 2)


def test_doctor_asks_every_node_and_apply_needs_only_the_vaults_own(pair):
    pair.nodes["pvf"].pool_problem = "Its keyring is missing."
    pair.nodes["pve"].ceph.health = PoolHealth(size=2, min_size=1)
    problems, notices = pair.fleet().doctor()
    assert list(map(str, problems)) == ["Node pvf cannot use rbd:ceph. Its keyring is missing."]
    assert any("size 2 and min_size 1, so one failed disk can lose notes" in notice for notice in notices)
    assert not pair.fleet().plan().problems
    pair.nodes["pve"].pool_problem = "Ceph has no pool vaults."
    assert len(pair.fleet().doctor()[0]) == 2
    with pytest.raises(PreflightError, match="no pool vaults"):
        pair.apply()
    assert pair.writes == []


def test_status_shows_a_stall_and_does_not_wait_for_the_task_service(pair, monkeypatch):
    pair.apply()
    pair.nodes["pve"].stalled.add("atelier")
    monkeypatch.delattr("tests.support.simulated_machines.SimulatedNode.queue_figures")
    status = pair.fleet().status()
    assert status.workspaces[0].warnings == (
        "It is stalled, and waits for rbd:ceph. See `ceph -s` on a node.",
    )
    assert not status.healthy


def test_a_node_reports_what_a_vault_on_rbd_holds(host, machine):
    machine.put(
        {"var/lib/kbfleet/rbd/w.json": STAY, "var/lib/kbfleet/keeper/w/status.json": '{"updated": 5}'}
    )
    facts = host.facts([])
    assert (facts.rbd_vaults, facts.stalled, facts.keeper_reports) == ({"w": 9}, set(), {"w": {"updated": 5}})


@pytest.mark.slow
@pytest.mark.parametrize("seen_by", ["the kernel", "a read"])
def test_a_stalled_vault_hides_nothing_else_on_its_node(host, machine, seen_by):
    machine.put(
        {"var/lib/kbfleet/rbd/w.json": STAY, "var/lib/kbfleet/keeper/x/status.json": '{"updated": 5}'}
    )
    (report := machine.root / "var/lib/kbfleet/keeper/w/status.json").parent.mkdir()
    if seen_by == "a read":
        os.mkfifo(report)
    else:
        mounts = "/dev/rbd3 /var/lib/kbfleet/rbd/w ext4 rw 0 0\n"
        machine.put({"proc/mounts": mounts, "sys/block/rbd3/stat": "7 0 56 1 90 0 720 4 2 9 9"})
    facts = host.facts([])
    if seen_by == "a read":
        report.write_text("{}")  # which ends the reader
    assert (facts.stalled, facts.keeper_reports) == ({"w"}, {"x": {"updated": 5}})


def test_a_node_with_no_kb_says_what_is_wrong_with_a_storage(host, machine):
    def problem():
        return host.facts(["rbd:ceph"]).pools["rbd:ceph"].problem

    assert "no storage ceph of type rbd" in problem()
    storages = "dir: local\n\tpath /var/lib/vz\n\nrbd: ceph\n\tpool vaults\n\tnodes a,b\n"
    machine.put({"etc/pve/storage.cfg": storages, "etc/pve/.members": '{"nodename": "pve"}'})
    assert "disabled on this node" in problem()
    machine.put({"etc/pve/.members": '{"nodename": "b"}'})
    assert "ceph.keyring is missing" in problem()


def test_each_change_to_a_workspaces_files_goes_into_its_image(host, machine):
    def change():
        host.export("w", "/data/vaults/w 10.77.0.3(rw)\n", ["10.77.0.3"])
        host.set_up_keeper("w", "{}")
        host.set_up_services({"gateway.json": "{}", "gateway/w.json": "{}"})
        return machine.calls("kb rbd")

    assert change() == []
    machine.put({"var/lib/kbfleet/rbd/w.json": STAY})
    assert change() == ["kb rbd save w"] * 3
    with pytest.raises(CommandError, match="is on RBD"):
        host.unmount_vault("w", "/var/lib/kbfleet/archive/kb-w-1")


def test_a_copy_leaves_the_old_vault_whole_and_its_deletion_spares_what_is_mounted(host, machine):
    record = WorkspaceRecord(node="pve", gid=70000, backing="loop", volume="kb-w-1")
    host.mount_vault("w", record, 1 << 20)
    record.size = 1 << 20
    queue = "var/lib/kb-tasks/studio/kb-w-1"
    machine.put({"var/lib/kbfleet/keeper/w/log": "past", f"{queue}/tasks.db": "queue"})
    host.copy_to_rbd("w", record, "rbd:ceph", 5)
    copy = "kb rbd copy studio w kb-w-1 ceph --size 1048576 --state-size 5"
    assert machine.calls("kb rbd", "umount") == [copy, "umount /data/vaults/w"]
    assert machine.read("var/lib/kbfleet/keeper/w/log") == "past"
    machine.put({"proc/mounts": f"/dev/rbd0 /{queue} ext4 rw 0 0\n"})
    host.delete_volume("loop", "kb-w-1")
    assert machine.read(f"{queue}/tasks.db") == "queue"
    assert not any(machine.root.glob("var/lib/kbfleet/volumes/*"))
