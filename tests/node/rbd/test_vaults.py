"""`kb rbd` on two nodes, with stand-ins for Ceph and the kernel."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from kbnode.keeper.root.backup_sets import Record
from kbnode.rbd import cli, images, pool
from tests.support.rbd_nodes import Cluster, Killed

MIB = 1 << 20
VAULT = ("studio", "w", "kb-w-1")
NOTES, STATE = "kb-w-1.studio", "kb-w-1.studio.state"
SERVICES = "etc/kbfleet/services/studio"
EXPORT = "etc/exports.d/kbfleet-w.exports"
TIMER = "kb-schedule@studio:w:review.timer"
STAMP = f"var/lib/systemd/timers/stamp-{TIMER}"
DATA = {
    "data/vaults/w/é.md": "note",
    "var/lib/kbfleet/keeper/w/history.git/HEAD": "history",
    "var/lib/kbfleet/keeper/w/quarantine/1": "quarantined",
    "var/lib/kb-tasks/studio/kb-w-1/0f/answer": "answer",
    "var/lib/kb-gateway/studio/kb-w-1/2027-01-01.json": "counts",
}
DESCRIPTIONS = {
    "etc/kbfleet/workspaces/w.json": '{"fleet": "studio"}',
    f"{SERVICES}/gateway/w.json": "gateway é",
    f"{SERVICES}/proxy/w.conf": "proxy",
    f"{SERVICES}/tasks/w.json": "tasks",
}
SETTINGS = {**DESCRIPTIONS, EXPORT: "export", f"etc/systemd/system/{TIMER}": "timer"}
OWN_FILES = {f"{SERVICES}/{name}": "" for name in ("gateway.json", "proxy.conf", "tasks.json")}


def sizes(notes=16, state=16):
    return "--size", notes * MIB, "--state-size", state * MIB


def found(node, files):
    return {path: text for path in files if (text := node.read(path)) is not None}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for module, name in ((pool, "WATCH_SECONDS"), (images, "BUSY_SECONDS"), (cli, "BOOT_SECONDS")):
        monkeypatch.setattr(module, name, 0)
    made = Cluster(tmp_path, monkeypatch)
    made.place(made.nodes[0])
    return made


@pytest.fixture
def nodes(cluster):
    """The first serves a vault in use."""
    a, b = cluster.nodes
    assert a.kb("mount", *VAULT, *sizes(), "--create") == 0
    a.put(DATA | SETTINGS | OWN_FILES)
    b.put(OWN_FILES)
    assert a.kb("save", "w") == 0
    cluster.ran()
    return a, b


def test_all_of_a_workspace_moves_but_its_export_and_nothing_stays_behind(cluster, nodes):
    a, b = nodes
    Record.of("kb-w-1").save("nas")
    record = Record.of("kb-w-1")
    a.put({STAMP: ""})
    os.utime(a.root / STAMP, (5000, 5000))
    assert (a.kb("down", "w"), a.kb("down", "w")) == (0, 0)
    assert (found(a, [*DATA, *SETTINGS, STAMP]), a.mounts, a.devices) == ({}, {}, {})
    assert not any(a.root.glob("var/lib/kbfleet/rbd/*")) and Record.of("kb-w-1") == record
    assert "systemctl disable --quiet --now kb-gateway@studio.service" in cluster.ran("systemctl")
    cluster.place(b)
    assert (b.kb("up", *VAULT), b.kb("up", *VAULT)) == (0, 0)
    assert found(b, [*DATA, *SETTINGS]) | {EXPORT: "export"} == DATA | SETTINGS and not b.read(EXPORT)
    assert (Record.of("kb-w-1"), (b.root / STAMP).stat().st_mtime) == (record, 5000)
    started = {
        "kb keeper setup w",
        "systemctl start kb-tasks@studio.service",
        f"systemctl enable --quiet --now {TIMER}",
    }
    assert started <= {*cluster.ran("kb", "systemctl")} and not cluster.blocklist


def test_a_service_that_the_node_does_not_run_and_another_name_get_no_settings(cluster, nodes):
    a, b = nodes
    (b.root / SERVICES / "tasks.json").unlink()
    a.kb("down", "w")
    cluster.place(b)
    b.kb("up", *VAULT)
    assert [*found(b, SETTINGS)] == [*DESCRIPTIONS][:3]
    cluster.place(b, "x")
    assert b.kb("up", "studio", "x", "kb-w-1") == 1
    assert (b.kb("down", "w"), b.kb("up", "studio", "x", "kb-w-1")) == (0, 0)
    assert (b.read("data/vaults/x/é.md"), b.read("var/lib/kbfleet/keeper/x/quarantine/1")) == (
        "note",
        "quarantined",
    )
    assert not any(b.root.glob("etc/kbfleet/**/[wx].*"))


@pytest.mark.parametrize("command", [("up", *VAULT), ("mount", *VAULT, *sizes(), "--create")])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("placed elsewhere", "has not placed"),
        ("not on RBD", "has not placed"),
        ("no quorum", "no quorum"),
        ("no corosync", "no quorum"),
        ("no cluster filesystem", "no quorum"),
        ("damaged record", "is damaged"),
        ("another fleet's name", "is in use"),
    ],
)
def test_a_node_that_may_not_hold_it_touches_nothing(cluster, capsys, command, fault, words):
    a, b = cluster.nodes
    {
        "placed elsewhere": lambda: cluster.place(b),
        "not on RBD": lambda: cluster.place(a, backing="loop"),
        "no quorum": lambda: a.set_members({"cluster": {"quorate": 0}}),
        "no corosync": lambda: a.set_members({}),
        "no cluster filesystem": (a.root / "etc/pve/.members").unlink,
        "damaged record": lambda: a.put({"etc/pve/priv/kbfleet/studio/workspaces/w.json": "{"}),
        "another fleet's name": lambda: a.put({"etc/kbfleet/workspaces/w.json": '{"fleet": "other"}'}),
    }[fault]()
    assert a.kb(*command) == 1
    assert words in capsys.readouterr().err
    assert cluster.ran("rbd", "ceph", "systemctl") == [] and not (a.root / "var").exists()


def test_a_node_with_no_cluster_has_quorum(cluster):
    a = cluster.nodes[0]
    a.set_members({})
    (a.root / "etc/pve/corosync.conf").unlink()
    assert a.kb("mount", *VAULT, *sizes(), "--create") == 0


def test_a_holder_that_answers_is_refused_and_a_dead_one_is_fenced_before_the_map(cluster, nodes, capsys):
    a, b = nodes
    cluster.place(b)
    assert b.kb("up", *VAULT) == 1
    assert "in use at 192.0.2.1, which is alive" in capsys.readouterr().err
    assert not (cluster.blocklist or b.devices)
    b.kb("holders", "studio", "ceph", "kb-w-1")
    assert capsys.readouterr().out == "192.0.2.1\n"
    held = {image.holder for image in cluster.images.values()}
    a.cut_off()
    assert b.kb("up", *VAULT) == 0
    assert (cluster.blocklist, found(b, DATA)) == (held, DATA)

    b.kb("down", "w")
    cluster.place(a)
    assert a.kb("up", *VAULT) == 1
    assert "has lost its lock" in capsys.readouterr().err


def test_a_node_that_loses_the_vault_while_it_waits_fences_nobody(cluster, nodes):
    a, b = nodes
    a.cut_off()
    cluster.place(b)
    cluster.before_command = lambda argv: argv[:2] == ["rbd", "status"] and cluster.place(a)
    assert b.kb("up", *VAULT) == 1
    assert not (cluster.blocklist or b.devices)


def test_a_busy_filesystem_stays_mounted_and_mapped(cluster, nodes, capsys):
    a, _ = nodes
    a.busy.add(str(a.root / "var/lib/kb-gateway/studio/kb-w-1"))
    assert a.kb("down", "w") == 1
    assert "busy" in capsys.readouterr().err
    assert cluster.images[STATE].holder and not cluster.ran("umount -", "rbd device unmap")
    a.busy.clear()
    assert (a.kb("down", "w"), a.devices) == (0, {})


def test_only_the_vaults_own_nfs_clients_are_expired(nodes):
    a, _ = nodes
    device = a.root.stat().st_dev
    for client, minor in ((1, os.minor(device)), (2, os.minor(device) + 1)):
        state = f'- 0x1: {{ type: open, superblock: "{os.major(device):02x}:{minor:02x}:12" }}'
        a.put({f"proc/fs/nfsd/clients/{client}/states": state})
    a.kb("down", "w")
    assert [a.read(f"proc/fs/nfsd/clients/{client}/ctl") for client in (1, 2)] == ["expire\n", None]


@pytest.mark.parametrize("is_clean", [True, False])
def test_a_reboot_brings_all_back_with_the_export(cluster, nodes, is_clean):
    a, _ = nodes
    if is_clean:
        assert (a.kb("shut-down"), a.devices) == (0, {})
    a.lose_power()
    assert found(a, [*DATA, *DESCRIPTIONS, EXPORT]) == {}
    assert a.kb("boot") == 0
    assert found(a, [*DATA, *SETTINGS]) == DATA | SETTINGS
    assert len(cluster.blocklist) == (0 if is_clean else 2)


def test_a_node_that_returns_waits_for_quorum_and_takes_nothing_back(cluster, nodes, monkeypatch):
    a, b = nodes
    a.lose_power()
    a.set_members({})  # and its copy of the record still names it

    def join(_):
        cluster.place(b)
        a.set_members({"cluster": {"quorate": 1}})

    monkeypatch.setattr(cli.time, "sleep", join)
    assert a.kb("boot") == 0
    assert (cluster.ran("rbd", "ceph", "mount"), found(a, SETTINGS)) == ([], {})
    assert not any([*a.root.glob("var/lib/kbfleet/rbd/*"), *a.root.glob("etc/tmpfiles.d/*")])


def test_a_boot_with_no_ceph_fails_and_a_later_try_does_not_undo_a_withdrawn_export(cluster, nodes, capsys):
    a, _ = nodes
    a.lose_power()
    (keyring := a.root / "etc/pve/priv/ceph/ceph.keyring").unlink()
    assert a.kb("boot") == 1
    assert "w stays down" in capsys.readouterr().err
    a.kb("save", "w")  # as after a quarantine
    keyring.touch()
    assert a.kb("boot") == 0
    assert found(a, [*DESCRIPTIONS, EXPORT]) == DESCRIPTIONS


def test_the_filesystems_grow_while_mounted_and_never_shrink(cluster, nodes, capsys):
    a, _ = nodes
    for wanted in (sizes(32, 16), sizes(32, 48), sizes(32, 16)):
        assert a.kb("mount", *VAULT, *wanted) == 0
    assert [call.split()[-1] for call in cluster.ran("resize2fs", "umount", "mkfs")] == ["32768K", "49152K"]
    assert json.loads(a.read("var/lib/kbfleet/rbd/w.json"))["state_size"] == 48 * MIB
    assert a.kb("mount", *VAULT, *sizes(5 << 20)) == 1
    assert "at most 4,096 GiB" in capsys.readouterr().err
    assert found(a, [*DATA, *SETTINGS]) == DATA | SETTINGS


@pytest.mark.parametrize("image", [NOTES, STATE])
def test_an_image_that_has_vanished_is_not_replaced_by_an_empty_one(cluster, nodes, capsys, image):
    a, _ = nodes
    a.kb("down", "w")
    del cluster.images[image]
    assert a.kb("mount", *VAULT, *sizes()) == 1
    assert f"{image} is gone" in capsys.readouterr().err
    assert (len(cluster.images), a.devices) == (1, {})


def test_only_a_vault_that_no_workspace_has_is_deleted(cluster, nodes, capsys):
    a, b = nodes
    a.kb("down", "w")
    assert b.kb("delete", "studio", "ceph", "kb-w-1") == 1
    assert "is the vault of w" in capsys.readouterr().err
    shutil.rmtree(b.root / "etc/pve/priv/kbfleet")
    assert [b.kb("delete", "studio", "ceph", "kb-w-1") for _ in range(2)] == [0, 0]
    assert cluster.images == {}


def test_a_fence_needs_quorum_and_another_nodes_address(cluster, capsys):
    a, b = cluster.nodes
    assert (a.kb("fence", a.address), a.kb("fence", b.address)) == (1, 0)
    a.set_members({})
    assert (a.kb("unfence", b.address), cluster.blocklist) == (1, {"192.0.2.2:0/32"})
    assert (b.kb("unfence", b.address), cluster.blocklist) == (0, set())
    assert "this very node" in capsys.readouterr().err


def as_local_vault(cluster):
    a = cluster.nodes[0]
    cluster.place(a, backing="loop")
    a.put(DATA)
    (a.root / "data/vaults/w/é.md").chmod(0o640)
    with closing(sqlite3.connect(a.root / "var/lib/kb-tasks/studio/kb-w-1/tasks.db")) as database:
        database.execute("CREATE TABLE IF NOT EXISTS tasks AS SELECT 'waiting' AS id")
    a.mounts[str(a.root / "data/vaults/w")] = "/dev/loop0"
    return a


def commit_copy(cluster, a):
    del a.mounts[str(a.root / "data/vaults/w")]
    shutil.rmtree(a.root / "data/vaults/w")
    cluster.place(a)


def test_a_copy_holds_all_of_the_vault_and_never_replaces_the_real_one(cluster, capsys):
    a = as_local_vault(cluster)
    a.put(
        {
            "data/vaults/w/é.md": "earlier",
            "var/lib/kbfleet/backups/kb-w-1.json": '{"version": 1, "own_set": "kb-w-1.ab"}',
        }
    )
    assert a.kb("copy", *VAULT, "ceph", *sizes()) == 0
    a.put(DATA)
    assert a.kb("copy", *VAULT, "ceph", *sizes()) == 0
    assert (found(a, DATA), a.devices) == (DATA, {})
    commit_copy(cluster, a)
    assert a.kb("up", *VAULT) == 0
    assert a.kb("copy", *VAULT, "ceph", *sizes()) == 1
    assert "own disks" in capsys.readouterr().err
    assert len([*a.root.glob("var/lib/kbfleet/archive/kb-w-1/*")]) == 3
    a.kb("down", "w")
    cluster.place(b := cluster.nodes[1])
    b.kb("up", *VAULT)
    assert (found(b, DATA), Record.of("kb-w-1").own_set) == (DATA, "kb-w-1.ab")
    assert (b.root / "data/vaults/w/é.md").stat().st_mode & 0o777 == 0o640
    with closing(sqlite3.connect(b.root / "var/lib/kb-tasks/studio/kb-w-1/tasks.db")) as database:
        assert database.execute("SELECT id FROM tasks").fetchall() == [("waiting",)]


@pytest.mark.slow
@pytest.mark.parametrize("work", ["create", "copy", "move"])
def test_a_command_killed_before_any_step_can_be_run_again(tmp_path, cluster, work):
    for point in count(1):
        world = Cluster(tmp_path / str(point), cluster.monkeypatch)
        a, b = world.nodes
        world.place(a)
        create = ("mount", *VAULT, *sizes(), "--create")
        if work == "copy":
            as_local_vault(world)
        elif work == "move":
            a.kb(*create)
            a.put(DATA | SETTINGS | OWN_FILES)
            b.put(OWN_FILES)
            a.kb("save", "w")
            world.place(b)
        commands = {
            "create": [(a, create)],
            "copy": [(a, ("copy", *VAULT, "ceph", *sizes()))],
            "move": [(a, ("down", "w")), (b, ("up", *VAULT))],
        }[work]
        steps = count(1)

        def kill(argv, steps=steps, point=point):
            if argv[0] != "findmnt" and next(steps) == point:
                raise Killed

        world.before_command, was_killed = kill, False
        for node, command in commands:
            try:
                assert node.kb(*command) == 0
            except Killed:
                was_killed = True
                assert node.kb(*command) == 0, point
        world.before_command = lambda argv: None
        if work == "copy":
            commit_copy(world, a)
            assert a.kb("up", *VAULT) == 0
        assert ({*world.images}, len(node.devices), len(node.mounts)) == ({NOTES, STATE}, 2, 5), point
        assert found(node, DATA) == ({} if work == "create" else DATA), point
        assert found(b, DESCRIPTIONS) == (DESCRIPTIONS if work == "move" else {}), point
        if not was_killed:
            assert point > 20
            return
