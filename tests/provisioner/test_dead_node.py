"""What a recovery cannot take along, and a dead node that comes back too soon, too late or never."""

import pytest

from kbfleet import changes
from kbfleet.errors import ApplyError
from tests.provisioner.test_nodes import FENCE, refused
from tests.support.ceph_site import copy_of, hosts
from tests.support.simulated_cluster import Cluster


@pytest.fixture
def site(on_ceph, tmp_path):
    with copy_of(on_ceph, tmp_path) as cluster:
        yield cluster


def leave_b_out(site):
    state = site.fleet().state()
    for name in state.workspaces:
        site.set(f"workspaces.{name}.node", state.node_of(name))
    site.set("nodes", ["a", "c"])


def test_no_vm_is_taken_from_a_node_that_booted_during_its_recovery(site):
    site.power_off("b")
    site.after_write.append(lambda: site.writes[-1][0] == "fence" and site.kill_after(0))
    with pytest.raises((ApplyError, RuntimeError)):
        site.fleet().recover_node("b", allow=FENCE)
    site.revive()
    site.after_write.pop()
    site.power_on("b")
    refused(site, "b answers again.*Power it off", lambda: site.fleet().recover_node("b"))
    site.power_off("b")
    site.fleet().recover_node("b")
    site.power_on("b")
    site.fleet().rejoin_node("b")
    assert ("b" in hosts(site).values(), bool(site.api_server.strays("b"))) == (False, False)


def test_a_vm_that_was_locked_when_its_node_died_is_recovered(site):
    site.api_server._cluster.vms[site.vm("labo-carol").vmid].config["lock"] = "backup"
    site.power_off("b")
    site.fleet().recover_node("b", allow=FENCE)
    assert hosts(site)["labo"] != "b"


def test_a_node_that_is_gone_for_good_leaves_nothing_that_holds_a_template(site):
    site.set("spares", 1)
    fleet = site.fleet()
    fleet.fill_spares()
    fleet.create_workspace("local", agents=["dan"], node="b", backing="loop")
    site.power_off("b")
    refused(site, "b", lambda: fleet.remove_workspace("local"))
    fleet.recover_node("b", allow=FENCE)
    refused(site, "b is fenced", lambda: fleet.remove_workspace("local", delete_vault=True))
    fleet.remove_workspace("local")
    assert [vm.config["name"] for vm in site.vms().values() if vm.node == "b"] == []

    leave_b_out(site)
    fleet = site.fleet()
    fleet.create_workspace("local", agents=["dan"])
    site.set("template.vars", {"x": 1})
    site.fleet().carry_out(changes.roll_out_template(), allow=["destroy"])
    site.apply()
    assert (hosts(site)["local"] != "b", site.names().count("studio-template")) == (True, 1)
    assert "stays on the disks of b" in " ".join(fleet.remove_workspace("local", delete_vault=True).notices)
    site.fleet().destroy()
    assert site.vms() == {}


def test_with_no_ceph_a_dead_nodes_workspace_is_made_again_and_its_vault_archived_at_the_rejoin(tmp_path):
    with Cluster(tmp_path, nodes=("a", "b", "c")) as site:
        site.declare("workspaces: {local: {node: b, agents: [dan]}}\n")
        site.apply()
        fleet, old = site.fleet(), site.nodes["b"]
        volume, vmid = fleet.state().workspaces["local"].volume, site.vm("local-dan").vmid
        site.power_off("b")
        assert "remove each workspace" in " ".join(fleet.recover_node("b", allow=FENCE).notices)
        assert "fence" not in [write[0] for write in site.writes]
        fleet.remove_workspace("local")
        fleet.create_workspace("local", agents=["dan"])
        site.power_on("b")
        fleet.rejoin_node("b", allow=["destroy"])
        assert (old.mounted, old.descriptions, old.export_files.get("local", "")) == ({}, {}, "")
        assert (volume in str(old.volumes), vmid in site.vms(), hosts(site)["local"] != "b") == (
            True,
            False,
            True,
        )


def test_the_node_that_gets_an_archive_gets_the_software_to_erase_it(site):
    fleet = site.fleet()
    for name in ("fixe", "labo", "atelier"):
        fleet.remove_workspace(name)
    fleet.drain_node("a")
    fleet.drain_node("b")
    assert ({one.node for one in fleet.state().archives}, bool(site.nodes["c"].package)) == ({"c"}, True)


def test_a_node_that_missed_a_new_key_is_named_and_gets_no_workspace_that_uses_it(site):
    site.nodes["c"].key_ages["anthropic"] = 3600
    assert "c lacks the current key of anthropic" in " ".join(site.fleet().plan().notices)
    refused(site, "secret set anthropic", lambda: site.fleet().move_workspace("atelier", "c"))
    site.fleet().set_secret("anthropic", "another-fake-key")
    assert site.fleet().move_workspace("atelier", "c").changed


def test_a_drain_leaves_alone_the_workspaces_that_left_in_an_earlier_one(site):
    site.fleet().drain_node("b")
    site.fleet().rejoin_node("b")
    site.set("workspaces.labo.agents", ["zoe"])
    assert [step.subject for step in site.fleet().plan_drain("b").steps] == ["drain b"]


def test_a_workspace_does_not_share_its_account_with_another_fleets(site):
    gid = site.fleet().state().workspaces["labo"].gid
    site.nodes["c"].descriptions["other"] = {"fleet": "lycee", "uid": gid}
    refused(site, "lycee uses the account of labo", lambda: site.fleet().move_workspace("labo", "c"))


def test_a_rename_that_waits_says_how_to_recover(site):
    site.path.write_text(site.path.read_text().replace("labo: {", "labo2: {renamed_from: labo, "))
    site.power_off("b")
    refused(site, "Put the old name back", lambda: site.fleet().recover_node("b", allow=FENCE))
