"""The `backup` key, from the fleet file to the keeper's description, and back in `status`."""

import json
import time

import pytest

from kbfleet.cli.health import show_status
from kbfleet.config.backup import uses_restic
from kbfleet.config.load import parse_fleet
from kbfleet.domain.exports import keeper_description
from kbfleet.domain.state import WorkspaceRecord
from kbfleet.errors import KbfleetError
from kbfleet.machines.node import NodeMachine
from kbfleet.workflows.metrics import prometheus_text
from kblab.api import ApiServer, NodeSpec, StorageSpec
from kblab.novm import NoVmBackend
from kbnode.keeper.root import storages
from kbnode.keeper.workspace import Workspace
from kbwire.keeper.workspace import BackupSchedule, StorageSchedule
from tests.support.fleet_text import fleet_text


def with_backup(line, tmp_path):
    return parse_fleet(fleet_text(f"{line}\nworkspaces: [w]\n"), tmp_path / "fleet.yml")


@pytest.mark.parametrize(
    ("line", "on_storage", "in_restic"),
    [
        ("", StorageSchedule(None, "daily", 7), None),
        ("backup:", StorageSchedule(None, "daily", 7), None),
        ("backup: {storage: NAS-2, keep: 3}", StorageSchedule("NAS-2", "daily", 3), None),
        ("backup: {repository: /r, password_file: /p}", None, BackupSchedule("/r", "/p", None, "daily", 30)),
        ("backup: None", None, None),
    ],
)
def test_a_vault_is_backed_up_unless_the_file_says_none(line, on_storage, in_restic, tmp_path):
    config, record = with_backup(line, tmp_path), WorkspaceRecord(node="n", gid=1, backing="loop", volume="v")
    read = Workspace.from_dict(json.loads(keeper_description(config, "w", record, ()).to_json()))
    assert (read.storage_backup, read.backup, read.volume) == (on_storage, in_restic, "v")
    assert uses_restic(config.backup) == bool(in_restic)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("nas", "{storage: NAME}"),
        ("{storge: nas}", "Did you mean storage"),
        ("{storage: ../x}", "not a Proxmox name"),
        ("{storage: nas, repository: /r, password_file: /p}", "one place"),
        ("{repository: /r}", "needs `password_file`"),
        ("{password_file: /p}", "Add `repository`"),
        ("{keep: 0}", "at least 1"),
        ("[nas]", "storage, repository"),
    ],
)
def test_what_names_no_place_is_refused(value, message, tmp_path):
    with pytest.raises(KbfleetError) as refusal:
        with_backup(f"backup: {value}", tmp_path)
    assert message in str(refusal.value)


def test_the_storages_are_read_from_what_pvesh_prints(version, tmp_path, monkeypatch):
    own = (StorageSpec("local", "dir"), StorageSpec("local-lvm", "lvmthin"))
    nodes = [NodeSpec("a", storages=own), NodeSpec("b", storages=(StorageSpec("nas", "nfs", ["backup"]),))]
    with ApiServer(NoVmBackend(0), version, nodes=nodes) as server:
        for path in ("/storage", "/nodes/localhost/storage"):
            printed = server.pveum(["pvesh", "get", path, "--output-format", "json"])
            (tmp_path / str(len(path))).write_text(f"Logging in to a target\n{printed}")
    (tmp_path / "pvesh").write_text(f'#!/bin/sh\ncat "{tmp_path}/${{#2}}"\n')
    (tmp_path / "pvesh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    found = [
        (one.name, str(one.path), one.takes_backups, one.shared, one.enabled)
        for one in storages.file_storages()
    ]
    assert found == [("local", "/var/lib/vz", True, False, True), ("nas", "/mnt/pve/nas", True, True, False)]


def test_a_node_is_asked_to_erase_backups_once_it_can_have_some(machine):
    node = NodeMachine(machine, "studio", None)
    machine.put({"answers/kb": 'echo "$*"; cat'})
    assert node.erase_backups("w", "kb-w-1", None) == []
    (machine.root / "var/lib/kbfleet/backups").mkdir(parents=True)
    command, request = node.erase_backups("w", "kb-w-1", {"kb-x-2"})
    assert command == "keeper backups w erase"
    assert json.loads(request) == {"fleet": "studio", "volume": "kb-w-1", "others": ["kb-x-2"]}


def test_status_says_where_the_backups_are_how_old_and_whether_they_outlive_the_node(cluster, capsys):
    good = {"error": "", "succeeded": time.time() - 7300, "place": 'nas (/mnt/"a")', "outlives_node": True}
    bad = good | {"error": "full", "place": "local", "outlives_node": False, "passed_over": "nas is offline."}
    cluster.nodes["pve"].reports = {"atelier": {"backup": good}, "labo": {"backup": bad}}
    status = cluster.fleet().status()
    show_status(status)
    words, metrics = " ".join(capsys.readouterr().out.split()), prometheus_text(status)
    assert 'atelier 2 hours ago yes nas (/mnt/"a") labo FAILED (before: 2 hours ago) NO local' in words
    assert "labo is backed up to local, since nas is offline." in words
    assert 7300 <= status.to_dict()["workspaces"][0]["backup"]["age"] < 7400
    for line in (
        'age_seconds{fleet="studio",workspace="atelier"} 73',
        'outlives_node{fleet="studio",workspace="atelier"} 1',
        'outlives_node{fleet="studio",workspace="labo"} 0',
        'failed{fleet="studio",workspace="labo"} 1',
        r'info{fleet="studio",workspace="atelier",place="nas (/mnt/\"a\")"} 1',
    ):
        assert f"kbfleet_backup_{line}" in metrics
    cluster.set("backup", "none")
    assert [(one.backup, one.backup_failed) for one in cluster.fleet().status().workspaces] == [
        (None, False)
    ] * 2
