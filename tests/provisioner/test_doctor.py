"""Everything that would stop an apply is listed at once."""

import pytest

from kbfleet.errors import KbfleetError, PreflightError
from tests.support.simulated_cluster import TWO_WORKSPACES
from tests.support.simulated_state import store_files


def problems(cluster):
    return "\n".join(map(str, cluster.fleet().doctor()[0]))


def test_all_problems_come_together(bare):
    system = bare.nodes["pve"]
    system.addresses["10.77.1.9/24"] = "vmbr1"
    system.free = {"loop": 1 << 30}
    system.descriptions["atelier"] = {"fleet": "other", "uid": 70_000}
    bare.api_server.faults.drop_privilege("VM.Clone")
    bare.declare(
        TWO_WORKSPACES, defaults="{memory: 64G, disk: 900G}", storage="{images: locl}", nodes="[pve, pvf]"
    )
    bare.set("workspaces.labo.backing", "zfs:tank")
    found = problems(bare)
    for words in (
        "lacks VM.Clone on /pool/studio",
        "no node pvf. Did you mean pve?",
        "no active storage locl",
        "clashes with 10.77.1.9/24 on vmbr1",
        "in use by fleet other",
        "has no zfs:tank",
        "Not enough memory on node pve: 192G needed",
        "Not enough space in storage local-lvm on node pve: 2700G needed",
        "Not enough space for vaults (loop)",
    ):
        assert words in found
    with pytest.raises(PreflightError):
        bare.apply()
    assert bare.writes == []


def test_the_api_and_ssh_are_each_tried(bare):
    bare.nodes["pve"].reachable = False
    bare.set("proxmox.fingerprint", "ab" * 32)
    found = problems(bare)
    assert "fingerprint" in found
    assert "No root SSH" in found


def test_a_missing_bridge(bare):
    bare.set("network.bridge", "vmbr9")
    assert "no bridge vmbr9 that the token may use. Did you mean vmbr0?" in problems(bare)


def test_the_subnet_cannot_change_under_running_agents(cluster):
    cluster.set("network.subnet", "10.88.0.0/24")
    assert "have addresses in 10.77.0.0/22" in problems(cluster)
    cluster.fleet().destroy()
    cluster.apply()
    assert cluster.address("labo-carol").startswith("10.88.0.")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"fleet.json": "{"}, "fleet.json is damaged"),
        ({"fleet.json": ""}, "fleet.json is damaged or missing"),
        ({"fleet.json": "[]"}, "fleet.json is damaged"),
        ({"fleet.json": '{"version": 4}'}, "Upgrade kbfleet"),
        ({"workspaces/labo.json": "{}"}, "labo.json is damaged"),
        ({"workspaces/labo.json": ""}, "back from a backup of /etc/pve"),
    ],
)
def test_a_state_that_cannot_be_used_destroys_nothing(cluster, files, words):
    store_files(cluster, files)
    with pytest.raises(KbfleetError, match=words):
        cluster.apply(allow=["destroy"])
    assert cluster.writes == []
