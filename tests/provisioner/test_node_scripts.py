"""The scripts that run on a node, here on temporary folders. ZFS's command is a recorder."""

import os
import subprocess

import pytest

from kbfleet.remote import script, script_text
from kbfleet.resources import render

RECORDER = """#!/bin/sh
echo "${0##*/} $*" >> "$CALLS"
case "${0##*/} $1" in
    "zfs list") grep -q "^zfs create" "$CALLS" ;;
    "mountpoint -q") grep -q "^systemctl start" "$CALLS" ;;
esac
"""


def test_a_file_cut_short_never_replaces_the_old_one(tmp_path):
    file = tmp_path / "é $(x)" / "state.json"
    for text, size, status in (("one", 3, 0), ("two", 3, 0), ("thr", 5, 1)):
        assert (
            subprocess.run(script("write", file, size, ".previous"), input=text.encode()).returncode == status
        )
    assert (file.read_text(), file.with_suffix(".json.previous").read_text()) == ("two", "one")


def test_the_lock_names_its_holder_and_goes_with_its_connection(tmp_path):
    def ask(holder):
        command = script("lock", tmp_path / "lock", holder)
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with ask("first") as first:
        assert first.stdout.readline() == "locked\n"
        with ask("second") as second:
            assert second.stdout.readline() == "held by first\n"
            first.stdin.close()
            assert "locked\n" in iter(second.stdout.readline, "")


@pytest.fixture
def mount_zfs(tmp_path):
    for name in ("zfs", "systemctl", "chattr", "mountpoint", "sync"):
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    calls, path = tmp_path / "calls", tmp_path / "vault"
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(calls)}
    text = script_text("mount_vault.sh").replace("/etc/systemd/system", str(tmp_path))
    unit = render("host/vault.mount.j2", workspace="w", device="tank/kb-w-1", path=path, kind="zfs")

    def run(size, may_create):
        arguments = ["zfs", "tank", "tank/kb-w-1", str(size), may_create, str(path), "w.mount", unit]
        done = subprocess.run(
            ["bash", "-euc", text, "mount", *arguments], env=environment, capture_output=True, text=True
        )
        return done, [
            line for line in calls.read_text().splitlines() if line.startswith(("zfs create", "zfs set"))
        ]

    return run


def test_a_zfs_dataset_is_made_once_and_then_grown(mount_zfs, tmp_path):
    assert mount_zfs(1000, "yes")[0].returncode == 0
    done, calls = mount_zfs(2000, "no")
    options = "-o mountpoint=legacy -o sharenfs=off -o acltype=posixacl -o xattr=sa -o refquota=1000"
    assert (done.returncode, calls) == (
        0,
        [f"zfs create {options} tank/kb-w-1", "zfs set refquota=2000 tank/kb-w-1"],
    )
    assert {"What=tank/kb-w-1", "Type=zfs"} <= set((tmp_path / "w.mount").read_text().splitlines())


def test_a_volume_that_has_vanished_is_not_replaced_by_an_empty_one(mount_zfs):
    done, calls = mount_zfs(1000, "no")
    assert (done.returncode, "is gone" in done.stderr, calls) == (1, True, [])


@pytest.mark.parametrize("kind", ["loop", "lvm-thin", "zfs"])
def test_a_vault_is_mounted_after_any_dataset_that_it_may_lie_in(kind):
    unit = render("host/vault.mount.j2", workspace="w", device="d", path="/data/vaults/w", kind=kind)
    assert "After=zfs-import.target zfs-mount.service" in unit.splitlines()


def test_a_sealed_template_has_no_machine_id_and_no_first_boot(tmp_path):
    for name in ("systemctl", "chattr", "cloud-init", "sync"):
        (tmp_path / name).write_text(RECORDER)
        (tmp_path / name).chmod(0o755)
    machine_id = tmp_path / "etc" / "machine-id"
    machine_id.parent.mkdir()
    machine_id.write_text("0123456789abcdef0123456789abcdef\n")
    text = script_text("seal.sh").replace(" /", f" {tmp_path}/")
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CALLS": str(tmp_path / "calls")}
    subprocess.run(["bash", "-euc", text, "seal", tmp_path / "kb"], env=environment, check=True)
    assert machine_id.read_text() == ""  # missing or "uninitialized", it would start systemd-firstboot
