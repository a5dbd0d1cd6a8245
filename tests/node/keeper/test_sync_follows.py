"""A person's sync finds a vault that has moved to another node."""

import json
import os

import pytest
from typer.testing import CliRunner

from kbfleet.cli.vault import app
from kbfleet.errors import SshError
from kbfleet.vaults.sync import Address
from kbwire.keeper.workspace import Entrance
from tests.node.keeper.test_sync import FAKE_SSH, Laptop
from tests.support.fleet_text import fleet_text, public_key
from tests.support.keeper import running_keeper


@pytest.fixture
def place(tmp_path, monkeypatch):
    """Only the host that this file names lets anyone in."""
    file, ssh = tmp_path / "place", tmp_path / "bin/ssh"
    gate = f'case " $* " in *" $(cat {file}) "*) ;; *) echo "Permission denied" >&2; exit 255 ;; esac'
    ssh.parent.mkdir()
    ssh.write_text(FAKE_SSH.replace("\n", f"\n{gate}\n", 1))
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}{os.pathsep}{os.environ['PATH']}")
    return file


def sync(laptop, *options):
    arguments = ["sync", "lab", str(laptop.root), "--json", "--yes", *options]
    sent = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["sent"]
    return sent, json.loads(laptop.read(".kbsync/state.json"))["address"]


def test_with_the_fleet_file_each_of_its_nodes_is_tried(site, place, tmp_path):
    nodes = json.dumps({"a": {"address": "a.test"}, "b": {"address": "b.test", "host_key": public_key(2)}})
    (file := tmp_path / "fleet.yml").write_text(fleet_text("workspaces: [lab]\n", nodes=nodes))
    laptop = Laptop(tmp_path / "notes")
    place.write_text("b.test")
    _, address = sync(laptop, "--file", str(file))
    assert (address["host"], address["host_key"]) == ("b.test", public_key(2))

    place.write_text("a.test")
    laptop.write("mine.md", "Written meanwhile.\n")
    sent, address = sync(laptop)
    assert (sent, address["host"], address["host_key"]) == (["mine.md"], "a.test", None)

    place.write_text("nowhere.test")
    with pytest.raises(SshError, match=r"Cannot log in to a\.test"):
        sync(laptop)


def test_with_only_a_host_the_keeper_has_said_where_else_to_look(place, tmp_path):
    entrances = [{"host": "a.test"}, {"host": "b.test", "port": 2222}]
    with running_keeper(tmp_path / "node", entrances=entrances):
        laptop = Laptop(tmp_path / "notes")
        place.write_text("a.test")
        sync(laptop, "--host", "a.test")
        place.write_text("b.test")
        laptop.write("mine.md", "Written meanwhile.\n")
        sent, address = sync(laptop)
    assert (sent, address["host"], address["port"]) == (["mine.md"], "b.test", 2222)


def test_a_persons_own_bastion_and_key_go_along_and_a_nodes_bastion_does_not():
    a, b = Entrance("a.test", 22, bastion="jump-a:22"), Entrance("b.test", 2222)
    own = Address("lab", "a.test", identity="/key", bastion="me@mine", entrances=(a, b)).at(b)
    assert (own.host, own.port, own.identity, own.bastion) == ("b.test", 2222, "/key", "me@mine")
    assert Address("lab", "a.test", entrances=(a, b)).at(a).at(b).bastion is None
