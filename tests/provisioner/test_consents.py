"""Nothing is destroyed, and no task is ended, unless the command names it or the operator consents."""

import shutil

import pytest

from kbfleet import changes
from kbfleet.config.edit import remove_agent, remove_workspace
from kbfleet.errors import ApplyError, ConsentError, PreflightError


def assert_refused(cluster, error, words, call):
    before = cluster.path.read_bytes()
    cluster.writes.clear()
    with pytest.raises(error, match=words):
        call()
    assert (cluster.writes, cluster.path.read_bytes()) == ([], before)


def test_what_left_the_file_is_destroyed_only_with_consent(cluster):
    cluster.set("workspaces.vide", {})
    cluster.apply()
    cluster.path.write_text(
        remove_workspace(remove_agent(cluster.path.read_text(), "atelier", "bob"), "vide")
    )
    fleet = cluster.fleet()
    for only, words in [
        ("", "disks of atelier/bob.*vault of vide"),
        ("atelier", "disks of atelier/bob"),
        ("atelier/bob", "disks of atelier/bob"),
        ("vide", "vault of vide"),
    ]:
        pattern = f"(?s){words}.*kbfleet pull.*--allow destroy"
        assert_refused(cluster, ConsentError, pattern, lambda only=only: fleet.apply(only))
    fleet.apply(allow=["destroy"])
    assert "atelier-bob" not in cluster.names()
    assert [archive.workspace for archive in fleet.state().archives] == ["vide"]


def test_a_command_needs_no_consent_for_what_it_names(cluster):
    fleet = cluster.fleet()
    fleet.rebuild_agent("alice")
    fleet.remove_agent("bob")
    fleet.remove_workspace("labo")
    assert cluster.names() == ["atelier-alice", "studio-template"]
    fleet.destroy(delete_vaults="atelier")
    assert (cluster.names(), fleet.state().workspaces) == ([], {})


def test_a_rollout_names_no_disk(cluster):
    cluster.set("template.vars.edition", "second")
    fleet, rollout = cluster.fleet(), changes.roll_out_template("labo")
    assert_refused(cluster, ConsentError, "disks of labo/carol,", lambda: fleet.carry_out(rollout))
    old = cluster.inside(cluster.vm("labo-carol").vmid)
    fleet.carry_out(rollout, allow=["destroy"])
    assert cluster.inside(cluster.vm("labo-carol").vmid) is not old


def test_a_copy_whose_command_died_cannot_destroy_what_another_copy_added(cluster):
    other = shutil.copy(cluster.path, cluster.path.with_name("other.yml"))
    cluster.set("workspaces.labo.agents.dan", {})
    cluster.set("revision", 1)  # as `agent add` leaves it when it dies before the nodes have it
    cluster.fleet(other).create_workspace("customer", agents="bob")
    assert_refused(cluster, ConsentError, "customer/bob", lambda: cluster.apply(""))
    assert "customer-bob" in cluster.names()


def test_an_old_copy_saved_over_the_current_one_destroys_nothing(cluster):
    old = cluster.path.read_text()
    cluster.set("workspaces.customer.agents.dan", {})
    cluster.apply()
    current = cluster.path.read_text()
    cluster.path.write_text(old + "# edited\n")
    cluster.fleet().restart_agent("alice")
    assert cluster.fleet().state().fleet_file == current
    assert_refused(cluster, ConsentError, "customer/dan", cluster.apply)
    assert "lacks customer, customer/dan," in cluster.fleet().add_agent("labo", "eve").notices[-1]
    assert_refused(cluster, ConsentError, "customer/dan", cluster.apply)


def test_a_step_that_would_end_a_task_needs_a_consent(cluster):
    cluster.nodes["pve"].tasks["atelier"] = {"job-1": "alice"}
    fleet = cluster.fleet()
    for call in (
        lambda: fleet.restart_agent("alice"),
        lambda: fleet.stop_agent("alice"),
        lambda: fleet.resize_agent("alice", memory="3G"),
        lambda: fleet.rebuild_agent("alice"),
        lambda: fleet.remove_agent("alice"),
        lambda: fleet.remove_workspace("atelier"),
        fleet.destroy,
    ):
        assert_refused(cluster, ConsentError, r"(?s)job-1 \(atelier/alice\).*--allow interrupt-tasks", call)
    assert fleet.restart_agent("bob").changed
    cluster.declare(
        "workspaces: {studio: {renamed_from: atelier, agents: [alice, bob]}, labo: {agents: [carol]}}"
    )
    assert_refused(cluster, ConsentError, r"job-1 \(studio/alice\)", fleet.apply)
    assert fleet.apply(allow=["interrupt-tasks"]).changed


def test_a_task_that_began_after_the_plan_is_not_ended(cluster):
    cluster.set("defaults.memory", "3G")
    cluster.after_write.append(lambda: cluster.nodes["pve"].tasks.update(labo={"late": "carol"}))
    with pytest.raises(ApplyError, match=r"(?s)1 of .*late \(labo/carol\).*--allow interrupt-tasks"):
        cluster.apply()
    assert cluster.plan().keys() == {"vm labo/carol", "agent labo/carol"}
    assert "labo/carol" in cluster.nodes["pve"].paused


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"protection": 1}, "`protection` on.*--protection 0"), ({"lock": "backup"}, r"locked \(backup\)")],
)
def test_a_step_that_proxmox_is_sure_to_refuse_is_refused_in_the_plan(cluster, setting, words):
    cluster.api_server._cluster.vms[cluster.vm("labo-carol").vmid].config.update(setting)
    fleet = cluster.fleet()
    for call in (lambda: fleet.remove_agent("carol"), lambda: fleet.rebuild_agent("carol"), fleet.destroy):
        assert_refused(cluster, PreflightError, words, call)
    assert cluster.exported("labo") == {cluster.address("labo-carol")}
    assert fleet.remove_agent("bob").changed
