"""Tagged frames, the ARP filter, quarantine and the NFS port, against the lab's API."""

import pytest

from kbfleet.errors import ApplyError, PreflightError, ProxmoxError
from tests.support.simulated_cluster import TWO_WORKSPACES

OPTION = "layer2_protocols: ARP\n"


def forget_the_option(cluster):
    """Leave the VMs' firewall files as the first release wrote them."""
    files = cluster.node_files
    files.update({path: text.replace(OPTION, "") for path, text in files.items()})
    cluster.api_server.cycle_firewall()


def test_no_vm_boots_without_the_option_against_tagged_frames(bare):
    files, booted = bare.etc_pve(), {}
    bare.backend.on_start.append(
        lambda boot: booted.update({boot.name: files.read_text(f"/etc/pve/firewall/{boot.vmid}.fw")})
    )
    bare.apply()
    assert [name for name, text in sorted(booted.items()) if OPTION in text] == bare.names()
    assert len([write for write in bare.writes if write[0] == "layer2"]) == 1  # clones inherit it


def test_existing_vms_get_the_option_with_no_rebuild_no_restart_and_no_loss_of_their_vault(cluster):
    forget_the_option(cluster)
    assert "vm atelier/bob: drop VLAN-tagged frames" in "\n".join(cluster.fleet().status().drift)
    exported = []
    cluster.after_write.append(lambda: exported.append(len(cluster.exported("atelier"))))
    cluster.fleet().add_agent("atelier", "dave")  # a scoped change cuts off none of the others
    cluster.writes.clear()
    cluster.apply()
    assert min(exported) == 2
    assert {write[0] for write in cluster.writes} == {"layer2", "export", "guest mount", "state"}
    cluster.check_exports_are_guarded()
    assert cluster.fleet().status().healthy


def test_a_vm_whose_tagged_frames_still_arrive_leaves_the_export(cluster):
    forget_the_option(cluster)
    cluster.api_server.faults.stall_firewall()
    with pytest.raises(ApplyError, match="frames of its reach the node: forged ARP"):
        cluster.apply()
    assert cluster.exported("atelier") == set()
    cluster.api_server.faults.resume_firewall()
    cluster.apply()
    assert cluster.fleet().status().healthy


def test_ebtables_off_is_refused_unless_the_node_uses_nftables(cluster):
    cluster.api_server.call("PUT", "/cluster/firewall/options", ebtables=0)
    with pytest.raises(PreflightError, match=r"(?s)`ebtables` is off.*--ebtables 1"):
        cluster.fleet().add_agent("labo", "dave")
    assert ("labo-dave" in cluster.names(), cluster.fleet().status().healthy) == (False, False)
    assert cluster.plan()["export atelier"].startswith("withdraw it from all its VMs")
    cluster.api_server.call("PUT", "/nodes/pve/firewall/options", nftables=1)
    cluster.fleet().add_agent("labo", "dave")
    cluster.check_exports_are_guarded()


@pytest.fixture
def restricted(cluster):
    """Tags are restricted, and the token has lost the right that it needed to turn the firewall on."""
    cluster.api_server.call("PUT", "/cluster/options", **{"user-tag-access": "user-allow=none"})
    acl = {"path": "/", "users": "kbfleet-studio@pve", "roles": "kbfleet-studio-firewall"}
    cluster.api_server.call("PUT", "/access/acl", delete=1, **acl)
    return cluster


def is_cut_off(cluster):
    return "link_down=1" in cluster.vm("atelier-bob").config["net0"] and (
        cluster.address("atelier-bob") not in cluster.exported("atelier")
    )


def test_quarantine_holds_where_tags_are_restricted(restricted):
    fleet, notes = (
        restricted.fleet(),
        restricted.vm("atelier-bob").config["description"] + "\n\nAsk Zoé first.",
    )
    restricted.as_admin("PUT", "atelier-bob", "/config", description=notes)
    fleet.quarantine_agent("bob")
    assert "tags" not in restricted.vm("atelier-bob").config
    restricted.apply(deep=True)
    fleet.restart_agent("bob")
    renamed = TWO_WORKSPACES.replace("  atelier:  # the first team\n", "  atelier:\n    vault_size: 20G\n")
    restricted.declare(renamed, defaults="{cores: 3}", revision=fleet.state().revision)
    restricted.apply()
    assert is_cut_off(restricted)
    assert fleet.status().workspaces[0].agents[1].power == "quarantined"
    fleet.release_agent("bob")
    assert (fleet.status().healthy, restricted.vm("atelier-bob").config["description"]) == (True, notes)


def test_a_tag_that_the_token_may_not_remove_keeps_the_quarantine_and_says_so(restricted):
    restricted.as_admin("PUT", "atelier-bob", "/config", tags="quarantined")
    restricted.apply()
    with pytest.raises(ProxmoxError, match="Have an administrator remove the tag"):
        restricted.fleet().release_agent("bob")
    assert is_cut_off(restricted)


def test_removing_the_tag_does_not_end_a_quarantine(cluster):
    cluster.fleet().quarantine_agent("bob")
    cluster.as_admin("PUT", "atelier-bob", "/config", delete="tags")
    cluster.apply()
    assert is_cut_off(cluster)


def test_the_filter_takes_over_from_the_rule_that_dropped_nfs_and_an_operators_own_stays(cluster):
    drop = {"type": "in", "action": "DROP", "enable": 1, "proto": "tcp", "dport": "2049"}
    for comment in ("kbfleet", "mine"):
        cluster.api_server.call("POST", "/nodes/pve/firewall/rules", comment=comment, **drop)
    system = cluster.nodes["pve"]
    system.has_filter_tools, system.filter_files, system.filtered_subnets = False, {}, set()
    cluster.apply("labo")
    assert [write[0] for write in cluster.writes if write[0] != "state"] == ["play", "filter", "DELETE"]
    rules = cluster.api_server.call("GET", "/nodes/pve/firewall/rules")
    assert [(rule["action"], rule["comment"]) for rule in rules] == [("DROP", "mine"), ("ACCEPT", "kbfleet")]
    assert cluster.plan() == {}


@pytest.mark.parametrize("lost", ["filter_files", "filtered_subnets"])
def test_a_filter_that_is_changed_or_not_in_force_is_drift(cluster, lost):
    getattr(cluster.nodes["pve"], lost).clear()
    assert list(cluster.plan()) == ["packet filter pve"]
    cluster.apply()
    assert cluster.plan() == {}


def test_a_vm_that_reaches_the_node_through_its_firewall_bridge_gets_no_vault(cluster):
    cluster.backend.on_start.append(lambda _: cluster.nodes["pve"].filtered_subnets.clear())
    with pytest.raises(ApplyError, match="a broadcast through its firewall bridge"):
        cluster.fleet().add_agent("labo", "dave")
    assert cluster.address("labo-dave") not in cluster.exported("labo")


def test_a_node_that_does_not_check_sources_is_refused_by_apply_and_by_doctor(cluster):
    cluster.nodes["pve"].checks_sources = False
    with pytest.raises(PreflightError, match="rp_filter = 0"):
        cluster.apply()
    ((problem,), _) = cluster.fleet().doctor()
    assert "rp_filter = 0" in problem.message


def test_an_export_that_keeps_the_nfs_port_open_is_named(cluster):
    cluster.nodes["pve"].unlisted_clients = {"*.example.org"}
    assert "open to all, since it has an export for *.example.org" in "".join(cluster.fleet().plan().notices)


def test_with_ebtables_off_apply_withdraws_every_vault_before_it_refuses(cluster):
    cluster.api_server.call("PUT", "/cluster/firewall/options", ebtables=0)
    with pytest.raises(PreflightError, match=r"(?s)withdrew the exports of atelier, labo.*gateway.*`egress`"):
        cluster.apply()
    assert cluster.writes == [("export", "atelier"), ("export", "labo")]
    assert cluster.nodes["pve"].exported == {}
    cluster.api_server.call("PUT", "/cluster/firewall/options", ebtables=1)
    cluster.apply()
    assert cluster.fleet().status().healthy
