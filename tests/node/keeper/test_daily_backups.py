"""Daily backups to Proxmox's storages: which are kept, where, and whose they are."""

import os
import stat
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kbfleet.cli import vault
from kbfleet.cli.vault import history, transfer
from kbfleet.errors import NotFoundError, UsageError
from kbnode.keeper.root import rotation, setup
from kbvault.errors import OperationFailed
from kbvault.store import state_files
from kbwire.errors import Refused
from kbwire.keeper import backup_format
from kbwire.keeper.workspace import StorageSchedule
from tests.support.backups import backup_node

KEEP_TWO = {"storage_backup": {"keep": 2}}


@pytest.fixture
def node(tmp_path):
    with backup_node(tmp_path) as node:
        yield node


@pytest.fixture
def lab(node):
    with node.keeper() as site:
        site.write("a.md", "first")
        yield site


def work(site, *texts):
    for text in texts:
        site.write("a.md", text)
        site.back_up()


def test_the_last_seven_that_differ_are_kept_for_root_alone(node, lab):
    work(lab, *(f"day {day}." for day in range(9)))
    assert [f"day {day}.".encode() in path.read_bytes() for day, path in enumerate(node.stored(), 2)] == [
        True
    ] * 7
    made = list((node.folder / "storages/local").rglob("*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o700, 0o600}


def test_a_vault_that_is_idle_or_only_read_pushes_no_backup_out(node, lab, monkeypatch):
    work(lab, "one", "two")
    before, now = node.stored(), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    os.utime(lab.root / "a.md")
    lab.back_up()
    assert node.stored() == before
    lab.spool("alpha", 1, ("read", {"path": "a.md"}))
    lab.back_up()
    first, second = node.stored()
    assert (first, b'"read"' in second.read_bytes()) == (before[0], True)
    lab.tasks.start("lab", "alpha", "A task is work too")
    lab.back_up()
    assert len(node.stored()) == 3


def test_a_damaged_backup_does_not_stand_for_an_idle_vault(node, lab):
    lab.back_up()
    (damaged,) = node.stored()
    damaged.write_bytes(damaged.read_bytes().replace(b"first", b"worst"))
    with pytest.raises(UsageError, match="not a whole"):
        node.vaults.restore_stored_backup("lab", replace=True)
    lab.back_up()
    assert node.vaults.restore_stored_backup("lab", replace=True).notes == 1


def test_a_clock_that_was_set_back_does_not_cost_the_newest(node, monkeypatch):
    with node.keeper(**KEEP_TWO) as lab:
        work(lab, "one", "two")
        monkeypatch.setattr(rotation, "time", SimpleNamespace(time=lambda: 10**9))
        work(lab, "three")
        assert b"three" in Path(node.vaults.backups("lab")[0].path).read_bytes()


def test_a_shared_file_storage_comes_first(node, lab):
    node.add_storage("nas", shared=1, avail=2**30)
    node.add_storage("images", shared=1, content="images")
    node.add_storage("elsewhere", shared=1, enabled=0, active=0)
    node.storages["pbs"] = {"content": "backup", "shared": 1, "enabled": 1, "active": 1}
    lab.back_up()
    report = lab.status()["backup"]
    assert node.stored() == node.stored("nas") != []
    assert (report["place"].split()[0], report["outlives_node"], report["passed_over"]) == ("nas", True, "")


@pytest.mark.parametrize("trouble", ["offline", "not mounted", "full"])
def test_a_storage_that_cannot_take_it_is_not_written_to(node, lab, trouble):
    nas = node.add_storage("nas", shared=1, active=int(trouble != "offline"))
    if trouble == "not mounted":
        (nas / "not-mounted").mkdir()
    elif trouble == "full":
        node.room[nas] = SimpleNamespace(total=10 * 2**30, free=2**30 + 100)
    lab.back_up()
    report = lab.status()["backup"]
    assert (list(nas.glob("kb*")), len(node.stored("local"))) == ([], 1)
    assert (report["outlives_node"], report["passed_over"][:18]) == (False, "nas cannot be used")


def test_a_storage_that_ignores_modes_gets_no_backup(node, lab, monkeypatch):
    mkdir = Path.mkdir
    monkeypatch.setattr(Path, "mkdir", lambda path, mode=0, **options: mkdir(path, 0o755, **options))
    monkeypatch.setattr(Path, "chmod", lambda *_: None)
    with pytest.raises(OperationFailed, match="other accounts"):
        lab.back_up()
    assert list((node.folder / "storages/local").iterdir()) == []


def test_a_failure_shows_and_keeps_what_was_there(node, lab):
    lab.back_up()
    before, good = node.stored(), lab.status()["backup"]
    for full in (node.folder / "storages/local", lab.state):
        node.room = {full: SimpleNamespace(total=2**30, free=2**20)}
        with pytest.raises(OperationFailed, match="MiB"):
            work(lab, "more")
        status = lab.status()
        assert any("backup failed" in warning for warning in status["warnings"])
        assert (node.stored(), status["backup"]["succeeded"]) == (before, good["succeeded"])
    node.room = {}
    lab.back_up()
    assert not any("backup" in warning for warning in lab.status()["warnings"])


def test_a_timer_that_stopped_shows(lab):
    state_files.save(lab.state / "backup.json", {"time": int(time.time()) - 3 * 86400, "error": ""})
    assert any("No daily backup has run" in warning for warning in lab.status()["warnings"])


@pytest.mark.parametrize("named", ["nope", "local-lvm", "images", None])
def test_with_no_storage_for_backups_it_says_so_even_of_an_empty_vault(node, named):
    node.add_storage("images", content="images")
    if named is None:
        node.storages["local"]["content"] = "iso"
    with node.keeper(storage_backup={"storage": named}) as lab:
        with pytest.raises(Refused, match="no file storage"):
            lab.back_up()
        assert ("one of: local" if named else "pvesm set") in lab.status()["backup"]["error"]


def test_a_named_storage_has_no_stand_in(node):
    node.add_storage("nas", shared=1, active=0)
    with (
        node.keeper(storage_backup={"storage": "nas"}) as lab,
        pytest.raises(OperationFailed, match="offline"),
    ):
        work(lab, "one")
    assert node.stored() == []


def test_the_set_up_starts_the_timer_and_a_first_backup_and_refuses_an_unknown_storage(
    node, lab, monkeypatch
):
    calls, folder = [], node.folder / "etc"
    folder.mkdir()
    for name in ("UNITS", "HOST_FOLDERS", "WORKSPACES"):
        monkeypatch.setattr(setup, name, folder)
    for name in ("_group", "_keeper_account", "_open_to_people", "prepare_vault"):
        monkeypatch.setattr(setup, name, lambda *_, **__: "")
    monkeypatch.setattr(setup, "_run", lambda *command, check=True: calls.append(" ".join(command)))
    monkeypatch.setattr(Path, "is_mount", lambda _: True)

    def backups_started(storage):
        calls.clear()
        described = replace(lab.keeper.workspace, storage_backup=StorageSchedule(storage))
        (folder / "lab.json").write_text(described.to_json())
        setup.setup("lab")
        return calls.count("systemctl restart --no-block kb-backup@lab.service")

    assert [backups_started(None), backups_started(None)] == [1, 0]
    assert "systemctl start kb-keeper@lab.service kb-backup@lab.timer" in calls
    assert "OnCalendar=daily" in (folder / "kb-backup@lab.timer.d/schedule.conf").read_text()
    for _ in range(2):
        with pytest.raises(Refused, match="no file storage named nas"):
            backups_started("nas")
    assert backups_started(None) == 1


def test_an_empty_vault_does_not_become_the_latest_in_restic(node, tmp_path, monkeypatch):
    (tmp_path / "restic").write_text(
        f'#!/bin/sh\necho "$2" >> "{tmp_path}/calls"; cat >> "{tmp_path}/sent"\n'
    )
    (tmp_path / "restic").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    restic = {"repository": "sftp:nas:/restic", "password_file": "/p"}
    with node.keeper(backup=restic, storage_backup=None) as lab:
        lab.back_up()
        work(lab, "one")
        assert (tmp_path / "calls").read_text().split() == ["cat", "backup", "forget"]
        with (tmp_path / "sent").open("rb") as sent:
            assert "notes/a.md" in backup_format.verify(sent)["sha256"]
        assert (lab.status()["backup"]["outlives_node"], node.stored()) == (True, [])


def test_the_command_on_the_node_refuses_what_is_no_request():
    command = [sys.executable, "-m", "kbnode", "keeper", "backups", "lab", "erase"]
    done = subprocess.run(command, input="{}", capture_output=True, text=True)
    assert (done.returncode, "not a request about backups" in done.stderr) == (2, True)


def test_one_command_restores_on_a_reinstalled_node(node, monkeypatch):
    with node.keeper() as lab:
        work(lab, "one", "été")
        log = node.vaults.log("lab")
    node.reinstall()
    with node.keeper() as lab:
        lab.back_up()
        assert lab.status()["backup"]["empty"]
        for module in (history, transfer):
            monkeypatch.setattr(module, "open_fleet", lambda _file: lab)
        assert CliRunner().invoke(vault.app, ["backups", "lab"]).stdout.count("lost vault") == 2
        assert "1 note" in CliRunner().invoke(vault.app, ["restore", "lab", "--from-backup"]).stdout
        assert (lab.notes(), node.vaults.log("lab")) == ({"a.md": "été".encode()}, log)
        older = node.vaults.backups("lab")[1].name
        CliRunner().invoke(vault.app, ["restore", "lab", "--from-backup", older, "--replace", "--yes"])
        assert lab.notes() == {"a.md": b"one"}


def test_work_on_a_reinstalled_node_neither_pushes_out_nor_hides_the_lost_vault(node):
    with node.keeper(**KEEP_TWO) as lab:
        work(lab, "one", "two")
    lost = set(node.stored())
    node.reinstall()
    with node.keeper(**KEEP_TWO) as lab:
        work(lab, "x", "y", "z")
        assert lost < set(node.stored())
        with pytest.raises(UsageError, match=rf"{max(lost).stem} \(lost vault\)"):
            node.vaults.restore_stored_backup("lab", replace=True)
        node.vaults.restore_stored_backup("lab", f" {max(lost).name} ", replace=True)
        assert lab.notes() == {"a.md": b"two"}
        work(lab, "three", "four", "five")
        assert (len(node.stored()), lost < set(node.stored())) == (4, True)


def test_a_new_workspace_of_an_old_name_leaves_the_archive_its_backups(node):
    with node.keeper(**KEEP_TWO) as old:
        work(old, "theirs")
    theirs = node.stored()
    with node.keeper(volume="kb-lab-70005", **KEEP_TWO) as new:
        with pytest.raises(NotFoundError):
            node.vaults.restore_stored_backup("lab")
        work(new, "x", "y", "z")
        assert [one.origin for one in node.vaults.backups("lab")] == [*["this vault"] * 2, "another vault"]
    assert set(theirs) < set(node.stored())
    node.erase("lab", "kb-lab-70000", name_lives_on=True)
    assert (len(node.stored()), theirs[0].exists()) == (2, False)


def test_erasure_follows_a_reinstall_a_rename_and_a_change_of_storage(node):
    with node.keeper() as lab:
        work(lab, "before the reinstall")
    (first,) = node.stored()
    node.reinstall()
    with node.keeper(volume="kb-lab-70002") as lab:
        node.vaults.restore_stored_backup("lab")
        work(lab, "one")
    node.add_storage("nas", shared=1)
    with node.keeper("atelier", "kb-lab-70002") as renamed:
        work(renamed, "two")
        assert [one.origin for one in node.vaults.backups("atelier")] == ["this vault"] * 3
    before = node.stored()
    with node.keeper(volume="kb-lab-70009") as heir:
        with pytest.raises(NotFoundError):
            node.vaults.restore_stored_backup("lab")
        work(heir, "another's")
    assert (node.erase("lab", "kb-lab-70009").status, node.stored()) == (0, before)

    node.storages["local"]["content"] = "iso"
    node.storages["nas"]["active"] = 0
    stopped = node.erase("atelier", "kb-lab-70002")
    assert (stopped.status, "nas, which is offline" in stopped.stderr) == (1, True)
    node.storages["nas"]["active"] = 1
    assert str(first.parent) in node.erase("atelier", "kb-lab-70002").stdout.decode()
    assert (node.stored(), list(node.folder.glob("system/backups/*"))) == ([first], [])


def test_an_erasure_does_not_wait_for_a_storage_of_a_node_that_the_vault_has_left(node):
    node.add_storage("dump")
    with node.keeper(storage_backup={"storage": "dump"}) as lab:
        work(lab, "moved")
    node.storages["dump"].update(enabled=0, active=0, nodes="b")
    assert "no longer has the storage dump" in node.erase("lab", "kb-lab-70000").stdout.decode()


def test_erasure_names_what_another_node_wrote_and_a_storage_that_is_gone(node):
    """To this node, a second Proxmox with the same names on a shared storage is one that was lost."""
    with node.keeper() as lab, node.keeper("lab-2", "kb-lab-2-70001") as neighbour:
        work(lab, "lost")
        work(neighbour, "lost too")
    node.reinstall()
    node.add_storage("usb")
    with node.keeper(storage_backup={"storage": "usb"}) as lab:
        work(lab, "new")
    del node.storages["usb"]
    theirs, said = node.stored("local"), node.erase("lab", "kb-lab-70000").stdout.decode()
    assert "no longer has the storage usb" in said
    assert [path.name[:6] for path in node.stored("local") if str(path.parent) in said] == ["lab-20"]
    assert (len(theirs), node.stored("local")) == (2, theirs)
