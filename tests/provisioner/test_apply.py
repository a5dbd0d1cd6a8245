"""From a bare node to a fleet, and back."""

import logging

import pytest

from kbfleet import changes
from kbfleet.errors import ApplyError, ConsentError, PreflightError
from kbfleet.util.clock import Clock
from kblab.api import REALISTIC
from tests.support.schema_check import check_requests
from tests.support.simulated_cluster import CONSENTS, TWO_WORKSPACES, Cluster
from tests.support.simulated_machines import SimulatedGuest

EVERY_VM = ["atelier-alice", "atelier-bob", "labo-carol", "studio-template"]


def test_one_apply_builds_the_fleet_and_a_second_writes_nothing(bare_each_version):
    cluster = bare_each_version
    cluster.after_write.append(cluster.check_exports_are_guarded)
    assert cluster.apply().changed
    assert cluster.names() == EVERY_VM
    assert cluster.exported("atelier") == {cluster.address("atelier-alice"), cluster.address("atelier-bob")}
    assert cluster.exported("labo") == {cluster.address("labo-carol")}
    alice = cluster.vm("atelier-alice")
    assert (alice.running, alice.pool, str(alice.config["onboot"])) == (True, "studio", "1")
    assert "link_down" not in alice.config["net0"]
    assert cluster.fleet().status().healthy

    cluster.writes.clear()
    assert not cluster.apply().changed
    assert cluster.writes == []


def test_every_request_fits_the_published_schema(bare_each_version, version, shared):
    cluster, fleet = bare_each_version, bare_each_version.fleet()
    cluster.apply()
    cluster.set("workspaces.labo.egress", [{"to": "203.0.113.0/24", "ports": ["443", "8000-8100"]}])
    cluster.set("ssh.operators", {"other": cluster.own_key})
    cluster.apply()
    fleet.resize_agent("alice", cores=4, disk="30G")
    fleet.quarantine_agent("bob")
    fleet.release_agent("bob")
    fleet.rebuild_agent("carol")
    fleet.destroy(remove_network=True, allow=["sdn"])
    assert check_requests(cluster.api_server.requests, version, shared) == []


def test_plan_doctor_and_status_write_nothing(bare):
    fleet = bare.fleet()
    assert "vm atelier/alice" in bare.plan()
    assert fleet.doctor()[0] == []
    assert not fleet.status().healthy
    assert bare.writes == []


def test_a_clone_of_a_current_template_runs_no_playbook_unless_it_differs(bare):
    bare.set("workspaces.atelier.agents.bob.clients", ["hermes"])
    bare.apply()
    assert sorted(write[1] for write in bare.writes if write[0] == "play") == [
        "atelier/bob",
        "pve",
        "template",
    ]


def test_a_vm_has_no_link_until_its_firewall_has_had_a_full_cycle(tmp_path):
    with Cluster(tmp_path, timing=REALISTIC.scaled(0.02), pace=0.05) as cluster:
        unfiltered = []

        def look():
            for vmid, vm in cluster.vms().items():
                if vm.running and "link_down=1" not in vm.config["net0"]:
                    address = vm.config["ipconfig0"][3:].partition("/")[0]
                    unfiltered.extend(
                        {vmid} if cluster.api_server.filtered_addresses(vmid) != {address} else ()
                    )

        cluster.after_write.append(look)
        cluster.apply()
        assert unfiltered == []


class VirtualClock(Clock):
    """Time passes only in pauses, however slow the machine is. It starts anew with each firewall write."""

    waited = 0

    def pause(self, seconds):
        VirtualClock.waited += seconds
        super().pause(seconds)

    def since(self, moment):
        return VirtualClock.waited


def test_the_link_comes_up_a_full_firewall_cycle_after_the_last_firewall_write(cluster, monkeypatch):
    waits_before_link_up, was_down = [], []

    def look():
        write = cluster.writes[-1]
        if "firewall" in write[1]:
            VirtualClock.waited = 0
        for vm in cluster.vms().values():
            if vm.config.get("name") == "labo-dave" and "link_down=1" in vm.config.get("net0", ""):
                was_down.append(write)
            elif vm.config.get("name") == "labo-dave" and vm.running:
                waits_before_link_up.append(VirtualClock.waited)

    monkeypatch.setattr(cluster, "clock", lambda config: VirtualClock(pace=cluster.pace))
    cluster.after_write.append(look)
    cluster.fleet().add_agent("labo", "dave")
    assert was_down
    assert waits_before_link_up[0] >= REALISTIC.firewall_cycle


def test_no_vault_is_exported_while_the_firewall_is_not_being_applied(bare):
    bare.api_server.faults.stall_firewall()
    with pytest.raises(ApplyError, match="pve-firewall status"):
        bare.apply()
    assert bare.exported("atelier") == set()
    bare.api_server.faults.resume_firewall()
    bare.apply()
    assert len(bare.exported("atelier")) == 2


def test_a_node_that_closes_its_own_api_does_not_pass_for_the_firewall_of_a_vm(bare, monkeypatch):
    reaches = SimulatedGuest.reaches
    monkeypatch.setattr(
        SimulatedGuest, "reaches", lambda guest, address, port: port == 2049 and reaches(guest, address, port)
    )
    bare.api_server.faults.stall_firewall()
    with pytest.raises(ApplyError, match="pve-firewall status"):
        bare.apply()
    assert bare.exported("atelier") == set()


@pytest.mark.parametrize("withheld", ["firewall", "sdn", "nfsv3"])
def test_what_reaches_beyond_the_fleet_needs_its_own_consent(bare, withheld):
    system = bare.nodes["pve"]
    system.nfsv3 = system.other_exports = system.nfs_running = True
    with pytest.raises(ConsentError, match=f"--allow {withheld}"):
        bare.apply(allow={*CONSENTS, "nfsv3"} - {withheld})
    assert bare.writes == []


def test_the_sdn_consent_names_the_edits_of_others(bare):
    bare.api_server.faults.pending_sdn_edit("other")
    assert "Pending now: other" in bare.fleet().plan().consents["sdn"]


def test_turning_the_firewall_on_keeps_the_nodes_reachable(cluster):
    assert cluster.api_server.call("GET", "/cluster/firewall/options")["policy_in"] == "ACCEPT"


def test_the_token_is_in_no_log_state_or_vm(bare, caplog):
    with caplog.at_level(logging.DEBUG):
        bare.apply()
    seen = [
        caplog.text,
        repr(bare.node_files),
        repr(bare.backend.boots),
        repr(bare.vms()),
        repr(bare.events),
    ]
    assert [text for text in seen if bare.secret in text] == []


def test_a_plan_that_has_changed_since_it_was_read_is_not_run(cluster):
    cluster.set("workspaces.labo.agents.dan", {})
    reviewed = cluster.fleet().plan()
    cluster.as_admin("POST", "atelier-bob", "/status/stop")
    with pytest.raises(PreflightError, match="changed while the plan"):
        cluster.fleet().carry_out(changes.apply(), reviewed=reviewed)
    assert cluster.writes == []


def test_the_order_of_the_file_decides_nothing(cluster):
    cluster.declare("workspaces:\n  labo: {agents: [carol]}\n  atelier: {agents: [bob, alice]}\n")
    assert cluster.plan() == {}


def test_destroy_keeps_the_vaults_unless_named_and_spares_other_vms(bare_each_version):
    cluster, system = bare_each_version, bare_each_version.nodes["pve"]
    cluster.apply()
    cluster.api_server.call("POST", "/nodes/pve/qemu", vmid=500, name="labo-mine", pool="studio")
    cluster.as_admin("POST", "atelier-bob", "/clone", newid=501, name="bob-copy", pool="studio")
    cluster.fleet().destroy(delete_vaults=["labo"])
    assert cluster.names() == ["bob-copy", "labo-mine"]
    assert (list(system.mounted), len(system.volumes), system.exported) == (["atelier"], 1, {})

    cluster.writes.clear()
    assert not cluster.fleet().destroy(delete_vaults=["labo"]).changed
    assert cluster.writes == []

    (volume,) = system.volumes
    cluster.apply()
    assert system.mounted["atelier"] == volume


def test_an_existing_bridge_needs_no_sdn(bare):
    bare.declare(TWO_WORKSPACES, network="{nameservers: [10.9.0.1], bridge: vmbr0, subnet: 10.9.0.0/24}")
    bare.nodes["pve"].addresses = {"10.9.0.3/24": "vmbr0"}
    bare.apply(allow=["firewall"])
    assert bare.inside(bare.vm("labo-carol").vmid).source == "10.9.0.3:/data/vaults/labo"
    assert "10.9.0.3" not in {bare.address(name) for name in EVERY_VM}
    assert not [write for write in bare.writes if "sdn" in write[1]]


def test_the_cloud_init_drive_shares_the_bus_of_the_disk(cluster):
    drives = [key for key, value in cluster.vm("atelier-bob").config.items() if "cloudinit" in str(value)]
    assert drives == ["scsi1"]
