"""Moving on shared storage, and draining, recovering and rejoining a node."""

import json
import sys

import pytest

from kbfleet import Fleet, changes
from kbfleet.cli import main
from kbfleet.domain.privileges import pveum_commands
from kbfleet.errors import ApplyError, ConsentError, NotFoundError, PreflightError
from tests.provisioner.test_move import Notes
from tests.support.ceph_site import copy_of, hosts, identities

FENCE = ["fence"]


@pytest.fixture
def site(on_ceph, tmp_path):
    with copy_of(on_ceph, tmp_path) as cluster:
        yield cluster


def refused(cluster, words, change, error=PreflightError):
    cluster.writes.clear()
    text = cluster.path.read_text()
    with pytest.raises(error, match=words):
        change()
    assert (cluster.writes, cluster.path.read_text()) == ([], text)


def states(cluster):
    return {one["name"]: one["state"] for one in cluster.fleet().list_nodes()}


def test_a_move_keeps_each_disk_address_and_host_key_and_takes_the_queue_along(site):
    before, volumes = identities(site), dict(site.nodes["b"].ceph.volumes)
    site.fleet().move_workspace("atelier", "c")
    assert (hosts(site)["atelier"], identities(site), site.nodes["c"].ceph.volumes) == ("c", before, volumes)
    assert (site.fleet().config.workspaces["atelier"].node, site.fleet().list_archives()) == ("c", [])
    old, new = site.nodes["b"], site.nodes["c"]
    assert (list(old.rbd_vaults), old.service_files, list(old.exported)) == (["labo"], {}, ["labo"])
    assert json.loads(new.service_files["tasks/atelier.json"])["is_open"]
    assert site.inside(site.vm("atelier-alice").vmid).takes_tasks
    assert not site.fleet().move_workspace("atelier", "c").changed


def test_people_are_told_of_every_node_and_only_a_cluster_gets_the_right_to_migrate(site):
    site.set("workspaces.labo.people", {"zoe": site.own_key})
    site.apply()
    assert [one["host"] for one in site.nodes["b"].descriptions["labo"]["entrances"]] == ["a", "b", "c"]
    rights = [str(pveum_commands(9, "studio", "ceph", "local", nodes=nodes)) for nodes in (1, 2)]
    assert ["VM.Migrate" in text for text in rights] == [False, True]


def test_a_moved_vm_has_no_link_and_no_vault_until_its_new_node_has_its_rules(site):
    site.fleet().move_workspace("fixe", "c")  # so that only the VM's own rules are missing there
    site.api_server.faults.stall_firewall("c")
    with pytest.raises(ApplyError, match=r"c to load the firewall of labo/carol.*link stays down"):
        site.fleet().move_workspace("labo", "c")
    assert ("link_down=1" in site.vm("labo-carol").config["net0"], site.exported("labo", "c")) == (
        True,
        set(),
    )
    site.api_server.faults.resume_firewall()
    site.apply()
    assert site.exported("labo", "c") == {site.address("labo-carol")}


def test_a_stopped_agent_stays_stopped_and_a_quarantine_holds(site):
    site.fleet().stop_agent("alice")
    site.fleet().quarantine_agent("carol")
    site.fleet().drain_node("b")
    assert "b" not in hosts(site).values()
    powers = [agent.power for one in site.fleet().status().workspaces for agent in one.agents]
    assert powers == ["stopped", "quarantined"]
    site.fleet().start_agent("alice")
    site.fleet().release_agent("carol")
    assert site.fleet().status().healthy


def test_capacity_keys_rights_and_tasks_are_checked_before_the_first_write(site):
    def move():
        return site.fleet().move_workspace("atelier", "c")

    site.nodes["c"].keys.clear()
    refused(site, "c lacks the key of anthropic.*secret set anthropic", move)
    site.fleet().set_secret("anthropic", "not-a-real-key")
    site.nodes["b"].keys["anthropic@atelier"] = "its-own-key"
    refused(site, "secret set anthropic --workspace atelier", move)
    del site.nodes["b"].keys["anthropic@atelier"]

    site.api_server.faults.drop_privilege("VM.Migrate")
    refused(site, "lacks VM.Migrate on /pool/studio", move)
    assert site.plan() == {} and site.fleet().plan().problems == ()
    site.api_server.faults.restore_privilege("VM.Migrate")

    site.nodes["b"].tasks["atelier"] = {"fix-1": "alice"}
    refused(site, r"fix-1 \(atelier/alice\)", move, ConsentError)
    site.nodes["b"].tasks.clear()

    site.nodes["c"].descriptions["atelier"] = {"fleet": "lycee"}
    refused(site, "atelier on c is in use", move)
    site.nodes["c"].descriptions.clear()

    site.set("limits.overcommit", 1)
    site.set("workspaces.atelier.agents.alice.memory", "900G")
    refused(site, "Not enough memory on node c", move)
    refused(site, "Not enough memory", lambda: site.fleet().drain_node("b"))


def test_a_task_that_begins_after_the_plan_keeps_its_vm_and_the_move_goes_on_later(site):
    fleet = site.fleet()
    fleet.progress = lambda event: event.plan and site.nodes["b"].tasks.update(atelier={"late": "alice"})
    with pytest.raises(ApplyError, match="late"):
        fleet.move_workspace("atelier", "c")
    assert (site.vm("atelier-alice").node, site.exported("atelier", "b")) == (
        "b",
        {site.address("atelier-alice")},
    )
    refused(site, "move of atelier to c is not finished", lambda: fleet.restart_agent("alice"))
    site.nodes["b"].tasks.clear()
    site.fleet().move_workspace("atelier", "b")  # a change of mind
    assert hosts(site)["atelier"] == "b"


def test_a_drain_empties_a_node_and_nothing_is_placed_there_until_it_rejoins(site):
    site.set("spares", 1)
    site.fleet().fill_spares()
    before, fleet = identities(site), site.fleet()
    fleet.drain_node("b")
    assert (hosts(site), identities(site)) == ({"atelier": "a", "labo": "c", "fixe": "a"}, before)
    assert [vm.config["name"] for vm in site.vms().values() if vm.node == "b"] == []
    assert (states(site)["b"], fleet.drain_node("b").changed) == ("drained", False)

    refused(site, "b is drained", lambda: fleet.create_workspace("acme", node="b"))
    refused(site, "b is drained", lambda: fleet.move_workspace("labo", "b"))
    fleet.create_workspace("acme")  # b has the most room
    assert hosts(site)["acme"] != "b"

    site.power_off("b")
    refused(site, "not back in the cluster", lambda: fleet.rejoin_node("b"))
    site.power_on("b")
    assert (fleet.rejoin_node("b").changed, fleet.rejoin_node("b").changed) == (True, False)
    assert "kbfleet workspace move labo b" in " ".join(fleet.plan().notices)
    assert fleet.move_workspace("labo", "b").changed


def test_a_drain_takes_what_is_on_a_nodes_own_disk_through_a_backup(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fleet = site.fleet()
    fleet.create_workspace("local", agents=["dan"], node="b", backing="loop")
    fleet.vaults = Notes(site)
    fleet.vaults.live("local").append("un")
    refused(site, "disks of local/dan", lambda: fleet.drain_node("b"), ConsentError)

    site.after_write.append(lambda: site.writes[-1] == ("unmount", "local") and site.kill_after(0))
    with pytest.raises((ApplyError, RuntimeError)):
        fleet.drain_node("b", allow=["destroy"])
    site.revive()
    site.after_write.pop()
    fleet.drain_node("b", allow=["destroy"], reviewed=fleet.plan_drain("b"))
    assert ("b" in hosts(site).values(), fleet.vaults.live("local")) == (False, ["un"])


def test_recovery_fences_first_and_the_old_node_takes_nothing_back(site):
    before, fleet, ceph = identities(site), site.fleet(), site.nodes["a"].ceph
    site.nodes["b"].tasks["atelier"] = {"fix-1": "alice"}  # it has died with its node
    site.power_off("b")
    refused(site, r"(?s)every Ceph client.*Power the node off", lambda: fleet.recover_node("b"), ConsentError)
    refused(site, "kbfleet node recover", lambda: fleet.drain_node("b"))
    fleet.recover_node("b", allow=FENCE)
    kinds = [write[0] for write in site.writes]
    taken = [site.writes.index(("take", vmid)) for vmid, *_ in before.values()]
    assert (ceph.fenced, kinds.index("fence") < min(*taken, kinds.index("mount"))) == ({"192.0.2.11"}, True)
    placed = hosts(site)
    assert ("b" in placed.values(), identities(site), states(site)["b"]) == (False, before, "fenced")
    assert "tasks/atelier.json" in site.nodes[placed["atelier"]].service_files
    assert fleet.add_agent("labo", "dan").changed and site.names().count("studio-template") == 1

    site.power_on("b")
    assert (hosts(site), fleet.recover_node("b").changed, fleet.status().healthy) == (placed, False, True)
    fleet.rejoin_node("b")
    assert (ceph.fenced, states(site)["b"], hosts(site)) == (set(), "online", placed)


def test_recovery_refuses_a_node_that_answers_and_a_cluster_with_no_quorum(site):
    def recover(node="b"):
        return site.fleet().recover_node(node, allow=FENCE)

    refused(site, "b answers, so it is not dead", recover)
    refused(site, "no node B. Did you mean b", lambda: recover("B"), NotFoundError)
    site.nodes["b"].reachable = False  # only to this operator
    refused(site, "b answers", recover)
    site.cut_off("b", ssh=True)
    refused(site, "b answers", recover)
    site.power_off("b")
    site.power_off("c")
    refused(site, "no quorum", recover)


@pytest.mark.parametrize("command", ["move", "drain", "rejoin"])
def test_with_no_quorum_nothing_moves(site, command):
    fleet = site.fleet()
    site.api_server.faults.lose_quorum()
    moves = {"move": lambda _: fleet.move_workspace("labo", "c"), "drain": fleet.drain_node}
    refused(site, "no quorum", lambda: moves.get(command, fleet.rejoin_node)("b"))


def test_a_node_that_was_only_cut_off_rejoins_after_a_reboot(site):
    fleet = site.fleet()
    site.cut_off("b")
    fleet.recover_node("b", allow=FENCE)
    site.reconnect("b")
    refused(site, "still holds the vault of atelier, labo", lambda: fleet.rejoin_node("b"))
    for workspace in ("atelier", "labo"):
        site.machines(fleet.config, None).node("b").take_down(workspace)
    site.api_server._cluster.nodes["b"].booted -= 60
    assert site.api_server.strays("b")
    refused(site, "not been rebooted", lambda: fleet.rejoin_node("b"))
    site.power_off("b")
    site.power_on("b")
    assert fleet.rejoin_node("b").changed


@pytest.mark.parametrize("dead", ["b", "c"])
def test_either_end_of_a_move_may_die_half_way(site, dead):
    before = identities(site)
    site.after_write.append(lambda: site.writes[-1] == ("down", "labo") and site.kill_after(0))
    with pytest.raises((ApplyError, RuntimeError)):
        site.fleet().move_workspace("labo", "c")
    site.revive()
    site.after_write.pop()
    site.power_off(dead)
    assert [subject for subject in site.plan() if "labo" in subject] == []
    site.fleet().recover_node(dead, allow=FENCE)
    assert (dead in hosts(site).values(), identities(site)) == (False, before)


def test_recovery_leaves_a_local_vault_and_asks_before_it_replaces_a_local_disk(site):
    fleet = site.fleet()
    fleet.create_workspace("local", node="b", backing="loop")
    carol = site.api_server._cluster.vms[site.vm("labo-carol").vmid]
    site.as_admin("POST", "labo-carol", "/config", scsi2="local-lvm:1")
    site.api_server.wait_for_tasks()
    site.power_off("b")
    refused(site, "Give labo/carol new VMs", lambda: fleet.recover_node("b", allow=FENCE), ConsentError)
    report = fleet.recover_node("b", allow=[*FENCE, "destroy"])
    state = fleet.state()
    assert (state.node_of("local"), state.agent("labo/carol").vmid != carol.vmid) == ("b", True)
    assert "vaults of local are on the disks of b" in " ".join(report.notices)

    site.power_on("b")
    refused(site, "disks of labo/carol", lambda: fleet.rejoin_node("b"), ConsentError)
    fleet.rejoin_node("b", allow=["destroy"])
    assert (carol.vmid in site.vms(), hosts(site)["local"]) == (False, "b")


def test_an_archive_on_ceph_can_be_erased_without_its_dead_node(site):
    site.fleet().remove_workspace("labo")
    site.power_off("b")
    site.fleet().recover_node("b", allow=FENCE)
    site.fleet().purge_workspace("labo")
    assert len(site.nodes["a"].ceph.volumes) == 2


def test_a_vault_is_converted_with_its_vms_and_its_old_volume_goes_last(site):
    fleet, system = site.fleet(), site.nodes["b"]
    fleet.create_workspace("local", agents=["dan"], node="b", backing="loop")
    before, volume = identities(site), fleet.state().workspaces["local"].volume
    site.set("workspaces.local.backing", "rbd:ceph")
    assert "stays on loop until" in " ".join(fleet.preview(changes.restart_agent("local/dan")).notices)
    system.pool_problem = "Ceph does not answer."
    refused(site, "cannot use rbd:ceph", site.apply)
    system.pool_problem = ""
    site.apply()
    order = [write[0] for write in site.writes if write[0] in ("copy", "keeper", "delete")]
    assert (order, system.volumes, system.rbd_vaults["local"]) == (["copy", "keeper", "delete"], {}, volume)
    fleet.move_workspace("local", "c")
    assert (hosts(site)["local"], identities(site)) == ("c", before)


def test_a_conversion_that_is_given_up_leaves_the_vault_as_it_was_and_no_copy(site):
    site.fleet().create_workspace("local", agents=["dan"], node="b", backing="loop")
    images = dict(site.nodes["b"].ceph.volumes)
    site.set("workspaces.local.backing", "rbd:ceph")
    site.after_write.append(lambda: site.writes[-1][0] == "copy" and site.kill_after(0))
    with pytest.raises((ApplyError, RuntimeError)):
        site.apply()
    site.revive()
    site.set("workspaces.local.backing", "loop")
    site.apply()
    assert (hosts(site)["local"], site.nodes["b"].ceph.volumes, len(site.nodes["b"].volumes)) == (
        "b",
        images,
        1,
    )


def test_the_commands(site, monkeypatch, capsys):
    monkeypatch.setattr(Fleet, "open", site.fleet)
    monkeypatch.setenv("KBFLEET_FILE", str(site.path))

    def run(line):
        monkeypatch.setattr(sys, "argv", ["kbfleet", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, capsys.readouterr().out

    for line in ("node drain b", "workspace move labo c"):
        status, said = run(f"{line} --dry-run --json")
        assert (status, "move labo" in [step["subject"] for step in json.loads(said)["steps"]]) == (0, True)
    site.power_off("b")
    status, said = run("node recover b --dry-run")
    assert (status, "+ fence b" in said, site.writes) == (1, True, [])
    assert json.loads(run("node recover b --allow fence --yes --json")[1])["changed"]
    a, b, _ = json.loads(run("node list --json")[1])
    assert b == {"name": "b", "state": "fenced", "answers": False, "memory_left": None, "workspaces": []}
    assert (a["state"], a["memory_left"] > 0, "fixe" in a["workspaces"]) == ("online", True, True)
    site.power_on("b")
    assert (run("node rejoin b --yes")[0], run("node drain b --yes")[0]) == (0, 0)
    assert run("node list")[1].splitlines()[2].split()[:3] == ["b", "drained", "yes"]
