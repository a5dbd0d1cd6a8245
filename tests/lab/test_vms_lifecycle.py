"""The lab's state folder and fleet file, with nothing booted."""

import json
import stat
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from ruamel.yaml import YAML
from typer.testing import CliRunner

from kbfleet.cli.lab import app
from kbfleet.config.schema import FleetConfig
from kbfleet.demo import lab
from kbfleet.errors import UsageError
from kblab import lifecycle, prerequisites
from kblab.errors import LabError
from kblab.state import LabInfo, State
from kblab.vms import addresses

SECRET = "11111111-2222-3333-4444-555555555555"


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("KBLAB_STATE", str(tmp_path / "state"))
    monkeypatch.setattr(prerequisites, "require_root", lambda: None)
    return State()


@pytest.fixture
def info(tmp_path):
    public = ed25519.Ed25519PrivateKey.generate().public_key()
    key = public.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    return LabInfo(
        release="9",
        api_url="https://127.0.0.1:40000",
        fingerprint=":".join(["AB"] * 32),
        ca_file=str(tmp_path / "ca.pem"),
        node="pve",
        ssh_address="127.0.0.1",
        ssh_port=40001,
        host_key=key,
        key_file=str(tmp_path / "key"),
        public_key=key,
        known_hosts_file=str(tmp_path / "known_hosts"),
        image_url="http://cloud.lab.test/image.qcow2",
        image_sha256="ab" * 32,
        nameserver="198.51.100.53",
        cores=2,
        kvm=False,
        folder=str(tmp_path),
        logs=str(tmp_path),
        tokens=[f"kbfleet-lab@pve!apply={SECRET}"],
        admin_token=f"admin@pve!tests={SECRET}",
    )


def test_the_fleet_file_is_valid_and_holds_no_secret(info):
    path = lab.write_fleet_file(info)
    config = FleetConfig.model_validate(YAML(typ="safe").load(path))
    assert {name: list(workspace.agents) for name, workspace in config.workspaces.items()} == {
        "atelier": ["alice", "bob"],
        "labo": ["carol"],
    }
    assert SECRET not in path.read_text()
    assert config.proxmox.token_file.read_text().strip() == info.tokens[0]
    assert stat.S_IMODE(config.proxmox.token_file.stat().st_mode) == 0o600


def test_a_clusters_fleet_has_both_nodes_and_lies_on_its_ceph(info):
    cluster = replace(info, other_nodes={"pve2": {"port": 40002, "host_key": info.host_key}})
    config = FleetConfig.model_validate(YAML(typ="safe").load(lab.write_fleet_file(cluster)))
    assert {name: node.port for name, node in config.nodes.items()} == {"pve": 40001, "pve2": 40002}
    assert (config.storage.vms, config.storage.vaults) == ("ceph", "rbd:ceph")
    assert [workspace.backing for workspace in config.workspaces.values()] == [None]


def test_a_lab_of_one_node_does_not_pass_for_a_cluster(info, monkeypatch):
    monkeypatch.setattr(lifecycle, "status", lambda: lifecycle.Status(info, True, []))
    with pytest.raises(LabError, match="of one node is running"):
        lifecycle.up(cluster=True)


def test_edits_last_as_long_as_the_lab(info):
    path = lab.write_fleet_file(info)
    path.write_text(path.read_text().replace("carol", "dave"))
    assert "dave" in lab.write_fleet_file(info).read_text()
    assert "carol" in lab.write_fleet_file(replace(info, fingerprint=":".join(["CD"] * 32))).read_text()


def test_someones_own_fleet_file_is_never_replaced(info, tmp_path):
    own = tmp_path / "mine.yml"
    own.write_text("name: production\n")
    with pytest.raises(UsageError, match="the lab did not write it"):
        lab.write_fleet_file(info, own)
    assert own.read_text() == "name: production\n"


def test_status_shows_no_secret(info, monkeypatch):
    monkeypatch.setattr(lifecycle, "status", lambda: lifecycle.Status(info, True, [100]))
    output = CliRunner().invoke(app, ["status", "--json"]).stdout
    assert json.loads(output)["running_vms"] == [100]
    assert SECRET not in output


def test_with_no_lab(state):
    result = CliRunner().invoke(app, ["status", "--json"])
    assert (result.exit_code, json.loads(result.stdout)) == (3, {"running": False})
    assert lifecycle.down() is False
    with pytest.raises(LabError, match="not running"):
        lifecycle.cut_power()
    assert not state.folder.exists()


def test_an_unknown_version_is_refused_before_anything_is_made(state):
    with pytest.raises(UsageError, match=r"Choose 8\.4 or 9"):
        lab.start("7")
    assert not state.folder.exists()


def test_down_clears_what_a_crash_left(state, info):
    with state.lock():
        state.prepare()
        state.save_info(info)
    assert lifecycle.status() is None
    assert lifecycle.down() is False
    assert not state.folder.exists()


def test_a_folder_in_other_use_is_left_alone(state):
    (state.folder / "logs").mkdir(parents=True)
    with pytest.raises(LabError, match="not the lab's"):
        state.lock()
    assert lifecycle.down() is False
    assert [path.name for path in state.folder.iterdir()] == ["logs"]


@pytest.mark.parametrize(
    ("served", "stock"), [(addresses.IMAGE_URL, True), (addresses.STOCK_IMAGE_URL, False)]
)
def test_a_running_lab_does_not_pass_for_one_with_the_other_image(info, monkeypatch, served, stock):
    running = replace(info, image_url=served)
    monkeypatch.setattr(lifecycle, "status", lambda: lifecycle.Status(running, True, []))
    assert lifecycle.up(stock=not stock) == running
    with pytest.raises(LabError, match="guest image is running"):
        lifecycle.up(stock=stock)
