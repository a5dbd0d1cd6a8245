"""Changing a fleet that is in use."""

from contextlib import ExitStack

import pytest

from kbfleet import changes
from kbfleet.ansible import variables
from kbfleet.errors import ApplyError, PreflightError
from tests.support.fleet_text import public_key
from tests.support.simulated_cluster import TWO_WORKSPACES


def flags(cluster, change):
    return {step.subject: (step.restarts, step.destroys) for step in cluster.fleet().preview(change).steps}


@pytest.fixture
def new_version(cluster, monkeypatch):
    monkeypatch.setattr(variables, "package_digest", lambda kind: "0123456789ab")


def test_a_resize_restarts_that_vm_alone(cluster):
    change = changes.resize_agent("atelier/bob", {"memory": "4G", "disk": "30G"})
    assert flags(cluster, change) == {"vm atelier/bob": (True, False), "agent atelier/bob": (False, False)}
    cluster.fleet().carry_out(change)
    bob = cluster.vm("atelier-bob")
    assert (cluster.backend.boots[bob.vmid].memory_mib, cluster.backend.disks[bob.vmid]) == (4096, 30 << 30)
    assert sum(write[1].endswith("/start") for write in cluster.writes) == 1
    assert cluster.plan() == {}


def test_nothing_shrinks(cluster):
    cluster.set("workspaces.labo.vault_size", "128M")
    cluster.set("workspaces.labo.agents.carol.disk", "8G")
    assert sum("cannot shrink" in notice for notice in cluster.apply().notices) == 2
    assert set(cluster.nodes["pve"].volumes.values()) == {1 << 30}


def test_a_vault_grows_in_place(cluster):
    system = cluster.nodes["pve"]
    volume = system.mounted["labo"]
    cluster.fleet().carry_out(changes.grow_vault("labo", "3G"))
    assert system.volumes[volume] == system.descriptions["labo"]["vault_size"] == 3 << 30


def test_a_rebuilt_agent_keeps_its_identity_and_gets_a_new_host_key(cluster):
    before = cluster.fleet().state().agent("atelier/bob")
    assert flags(cluster, changes.rebuild_agent("atelier/bob"))["vm atelier/bob"] == (False, True)
    cluster.after_write.append(cluster.check_exports_are_guarded)
    cluster.fleet().rebuild_agent("bob")
    after = cluster.fleet().state().agent("atelier/bob")
    assert (after.uid, after.address) == (before.uid, before.address)
    assert after.host_key != before.host_key


def test_an_id_is_never_given_twice(cluster):
    fleet = cluster.fleet()
    before = fleet.state().agent("atelier/bob")
    cluster.after_write.append(cluster.check_exports_are_guarded)
    fleet.remove_agent("bob")
    fleet.add_agent("atelier", "bob")
    after = fleet.state().agent("atelier/bob")
    assert after.uid != before.uid
    assert after.address != before.address
    assert cluster.nodes["pve"].descriptions["atelier"]["former_agents"] == [
        {"name": "bob", "uid": before.uid}
    ]


def test_a_rename_is_never_taken_for_a_deletion(cluster):
    system, vmid = cluster.nodes["pve"], cluster.vm("labo-carol").vmid
    volume = system.mounted["labo"]
    cluster.declare(TWO_WORKSPACES.replace("labo:", "essais:"))
    with pytest.raises(PreflightError, match="renamed_from: labo"):
        cluster.apply()
    assert cluster.writes == []

    cluster.set("workspaces.essais.renamed_from", "labo")
    cluster.apply()
    assert (cluster.vm("essais-carol").vmid, system.mounted["essais"]) == (vmid, volume)
    assert system.histories["/var/lib/kbfleet/keeper/essais"] == "labo"
    cluster.declare(TWO_WORKSPACES.replace("labo:", "essais:"))
    assert cluster.plan() == {}


def test_removing_a_workspace_archives_its_vault(cluster):
    system = cluster.nodes["pve"]
    volume = system.mounted["labo"]
    cluster.fleet().remove_workspace("labo")
    (archive,) = cluster.fleet().state().archives
    assert (archive.volume, system.histories[f"/var/lib/kbfleet/archive/{volume}"]) == (volume, "labo")
    cluster.fleet().create_workspace("labo")
    assert volume in system.volumes
    assert system.mounted["labo"] != volume


def test_quarantine_holds_until_release(cluster):
    address, fleet = cluster.address("atelier-bob"), cluster.fleet()
    fleet.quarantine_agent("bob")
    for _ in range(2):
        assert (cluster.holders(address), cluster.exported("atelier")) == (
            [],
            {cluster.address("atelier-alice")},
        )
        assert not cluster.apply().changed
    assert fleet.status().workspaces[0].agents[1].power == "quarantined"

    cluster.declare(TWO_WORKSPACES.replace("      bob: {}\n", ""))
    cluster.apply()
    assert "atelier-bob" in cluster.names()

    cluster.declare(TWO_WORKSPACES)
    fleet.release_agent("bob")
    assert address in cluster.exported("atelier")
    assert fleet.status().healthy


def test_quarantine_cuts_a_second_nic_too(cluster):
    cluster.as_admin("PUT", "atelier-bob", "/config", net1="virtio,bridge=vmbr0")
    assert "another NIC (net1)" in cluster.fleet().plan().notices[0]
    cluster.fleet().quarantine_agent("bob")
    assert "link_down=1" in cluster.vm("atelier-bob").config["net1"]


def test_quarantine_does_not_wait_for_the_lock(cluster):
    address, fleet, lock = cluster.address("atelier-bob"), cluster.fleet(), ExitStack()
    while_waiting = []

    def on_progress(event):
        if event.kind == "waiting":
            while_waiting.append((cluster.holders(address), address in cluster.exported("atelier")))
            lock.close()

    lock.enter_context(cluster.locked("atelier"))
    fleet.progress = on_progress
    fleet.quarantine_agent("bob")
    assert while_waiting == [([], False)]


def test_a_new_version_goes_to_a_canary_and_a_rerun_retries_only_failures(cluster, new_version):
    def played():
        names = [write[1] for write in cluster.writes if write[0] == "play" and "/" in write[1]]
        cluster.writes.clear()
        return sorted(names)

    cluster.failing_plays = {"atelier/alice"}
    with pytest.raises(ApplyError, match="Not tried as a result: agent atelier/bob, agent labo/carol"):
        cluster.apply()
    assert played() == []

    cluster.failing_plays = {"labo/carol"}
    with pytest.raises(ApplyError):
        cluster.apply()
    assert played() == ["atelier/alice", "atelier/bob"]

    cluster.failing_plays = set()
    cluster.apply()
    assert played() == ["labo/carol"]


def test_a_new_template_rolls_out_behind_a_canary_and_the_old_one_goes(cluster, new_version):
    cluster.apply()
    macs = {name: cluster.vm(name).config["net0"] for name in ("atelier-bob", "labo-carol")}
    cluster.api_server.faults.task_failure("qmclone", "clone failed: no space left")
    with pytest.raises(ApplyError, match="no space left"):
        cluster.fleet().carry_out(changes.roll_out_template(), allow=["destroy"])
    assert {name: cluster.vm(name).config["net0"] for name in macs} == macs

    cluster.fleet().carry_out(changes.roll_out_template(), allow=["destroy"])
    cluster.apply()
    status = cluster.fleet().status()
    assert all(agent.current_template for workspace in status.workspaces for agent in workspace.agents)
    assert cluster.names().count("studio-template") == 1


@pytest.mark.parametrize("failing", ["qmclone", "qmstart"])
def test_a_rerun_of_a_failed_rollout_risks_no_second_vm(cluster, new_version, failing):
    cluster.apply()
    cluster.fleet().carry_out(changes.build_template())
    macs = {name: cluster.vm(name).config["net0"] for name in ("atelier-bob", "labo-carol")}
    cluster.api_server.faults.task_failure(failing, "it is broken", times=None)
    for _ in range(2):
        with pytest.raises(ApplyError, match="it is broken"):
            cluster.fleet().carry_out(changes.roll_out_template(), allow=["destroy"])
        assert {name: cluster.vm(name).config["net0"] for name in macs} == macs


def test_naming_a_workspace_that_stays_spares_its_quarantined_vm(cluster):
    fleet = cluster.fleet()
    fleet.quarantine_agent("bob")
    cluster.declare(TWO_WORKSPACES.replace("      bob: {}\n", ""))
    fleet.carry_out(changes.grow_vault("atelier", "3G"))
    assert "atelier-bob" in cluster.names()
    cluster.apply("atelier/bob", allow=["destroy"])
    assert "atelier-bob" not in cluster.names()


def test_a_second_operator_replaces_the_key_with_no_restart(cluster):
    cluster.own_key = public_key(2)
    with pytest.raises(PreflightError, match="not among"):
        cluster.apply()
    cluster.declare(TWO_WORKSPACES, ssh=f"{{operators: {{second: {public_key(2)}}}}}")
    cluster.apply()
    for name in ("atelier-alice", "atelier-bob", "labo-carol"):
        keys = cluster.backend.files[cluster.vm(name).vmid]["/root/.ssh/authorized_keys"]
        assert keys.decode() == f"{public_key(2)} second\n"
    assert not [write for write in cluster.writes if write[1].endswith("/start")]
