"""A node that is reached through a bastion, as a user with sudo.

The bastion is the node's own sshd, under another account. From there the route goes on to the node's
address on its LAN, which this computer cannot reach by itself.
"""

import json
import os
import subprocess
import sys

import pytest

from kbfleet import Fleet
from kbfleet.config.edit import set_value
from kbfleet.errors import CommandError, KbfleetError
from kblab.vms import addresses
from tests.support.fleet_text import public_key

ACCOUNTS = """
command -v sudo || { apt-get update -qq; apt-get install -qq sudo; }
for name in ops hop; do
    id $name || useradd --create-home --password '*' $name
    install -D --owner $name /root/.ssh/authorized_keys /home/$name/.ssh/authorized_keys
done
echo 'ops ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ops
"""


@pytest.fixture(scope="module", autouse=True)
def accounts(node):
    node.run(ACCOUNTS, timeout=300)


@pytest.fixture
def reach(fleet, tmp_path):
    """Write a copy of the fleet file with other settings for the node."""

    def copy(**settings):
        path = tmp_path / "fleet.yml"
        path.write_text(set_value(fleet.path.read_text(), ["nodes", "pve"], settings))
        return path

    return copy


@pytest.fixture
def behind(fleet):
    own = fleet.config.nodes["pve"]
    bastion = {"address": own.address, "port": own.port, "user": "hop", "host_key": own.host_key}
    return {"address": addresses.NODE, "user": "ops", "host_key": own.host_key, "bastion": bastion}


def kbfleet(file, *arguments):
    command = [sys.executable, "-m", "kbfleet", *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, env=os.environ | {"KBFLEET_FILE": str(file)}, **options)


def test_apply_ansible_ssh_and_sync_all_take_that_route(fleet, node, reach, behind, tmp_path, word):
    file = reach(**behind)
    person = {"lab": fleet.config.ssh.operators["lab"]}
    file.write_text(set_value(file.read_text(), ["workspaces", "atelier", "people"], person))
    node.run("systemctl stop nfs-server")
    with Fleet.open(file) as routed:
        assert "node pve" in [outcome.subject for outcome in routed.apply().outcomes]
    assert node.out("systemctl is-active nfs-server") == "active"
    assert kbfleet(file, "ssh", "alice", "--", "hostname").stdout == "atelier-alice\n"
    sync = ("vault", "sync", "atelier", tmp_path / "notes", "-i", fleet.config.ssh.key_file)
    done = kbfleet(file, *sync)
    assert (done.returncode, (tmp_path / "notes/_workspace/workspace.md").exists()) == (0, True), done.stderr
    saved = json.loads((state := tmp_path / "notes/.kbsync/state.json").read_text())
    saved["address"]["bastion_key"] = public_key(7)
    state.write_text(json.dumps(saved))
    assert "Host key verification failed" in kbfleet(file, *sync).stderr
    fleet.apply()


def test_the_users_ssh_config_can_give_the_route(fleet, reach, behind, tmp_path, monkeypatch):
    (folder := tmp_path / ".ssh").mkdir()
    bastion = "{address}:{port}".format_map(behind["bastion"])
    (folder / "config").write_text(
        f"Host site\n HostName {addresses.NODE}\n User ops\n ProxyJump hop@{bastion}\n"
    )
    names = addresses.NODE, "[{address}]:{port}".format_map(behind["bastion"])
    (folder / "known_hosts").write_text(f"{','.join(names)} {behind['host_key']}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with Fleet.open(reach(ssh_host="site")) as routed:
        assert routed.host_of("atelier").run(["printenv", "SUDO_USER", "USER"]).stdout == b"ops\nroot\n"


def test_a_wrong_key_of_the_bastion_and_a_missing_sudo_are_named(reach, behind):
    wrong = reach(**behind | {"bastion": behind["bastion"] | {"host_key": public_key(7)}})
    with (
        Fleet.open(wrong) as routed,
        pytest.raises(KbfleetError, match=r"key of bastion .* is not the pinned"),
    ):
        routed.state()
    with Fleet.open(reach(**behind | {"user": "hop"})) as routed, pytest.raises(CommandError, match="sudo"):
        routed.state()
