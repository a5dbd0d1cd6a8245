"""Tagged frames, the ARP filter, quarantine and the NFS port, against the lab's API."""

import pytest

from kbfleet.errors import ApplyError, PreflightError, ProxmoxError
from tests.support.simulated_cluster import TWO_WORKSPACES

OPTION = "layer2_protocols: ARP\n"
ACCEPT, DROP = ("ACCEPT", "10.77.0.0/22", 1), ("DROP", None, 1)


def forget_the_option(cluster):
    """Leave the VMs' firewall files as the first release wrote them."""
    files = cluster.backend.node_files
    files.update({path: text.replace(OPTION, "") for path, text in files.items()})
    cluster.api_server.cycle_firewall()


def nfs_rules(cluster):
    rules = cluster.api_server.call("GET", "/nodes/pve/firewall/rules")
    return [(rule["action"], rule.get("source"), rule["enable"]) for rule in rules]


def test_no_vm_boots_without_the_option_against_tagged_frames(bare):
    files, booted = bare.backend.node_files, {}
    bare.backend.on_start.append(
        lambda boot: booted.update({boot.name: files[f"/etc/pve/firewall/{boot.vmid}.fw"]})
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
    assert (cluster.writes, cluster.fleet().status().healthy) == ([], False)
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


def test_the_nfs_port_is_closed_to_others_unless_the_node_has_exports_of_its_own(cluster):
    assert nfs_rules(cluster) == [ACCEPT, DROP]
    cluster.nodes["pve"].other_exports = True
    cluster.apply()
    assert (nfs_rules(cluster), cluster.plan()) == ([ACCEPT], {})
    cluster.nodes["pve"].other_exports = False
    assert cluster.plan() == {"nfs rule pve": "drop NFS from anywhere else"}


def test_closing_the_port_never_cuts_off_a_fleet_and_comes_before_the_operators_rules(bare):
    nfs = {"type": "in", "action": "ACCEPT", "enable": 1, "proto": "tcp", "dport": "2049"}
    bare.api_server.call("POST", "/nodes/pve/firewall/rules", type="in", action="ACCEPT", enable=1)
    bare.api_server.call("POST", "/nodes/pve/firewall/rules", source="10.88.0.0/22", comment="kbfleet", **nfs)
    seen = []
    bare.after_write.append(lambda: seen.append(nfs_rules(bare)))
    bare.apply()
    other_fleet = ("ACCEPT", "10.88.0.0/22", 1)
    assert seen[-1] == [ACCEPT, other_fleet, DROP, ("ACCEPT", None, 1)]
    assert all(rules.index(other_fleet) < rules.index(DROP) for rules in seen if DROP in rules)


def test_a_rule_that_someone_adds_meanwhile_is_not_taken_for_ours(bare):
    def add_theirs(request):
        if (request.method, request.path) == ("PUT", "/nodes/pve/firewall/rules/0") and not added:
            added.append(
                bare.api_server.call("POST", "/nodes/pve/firewall/rules", type="in", action="REJECT")
            )

    added = []
    bare.api_server.before.append(add_theirs)
    bare.apply()
    assert nfs_rules(bare) == [("REJECT", None, 0), ACCEPT, DROP]


@pytest.mark.parametrize("change", [{"moveto": 0}, {"enable": 0}])
def test_a_drop_that_was_moved_up_or_disabled_is_put_right(cluster, change):
    cluster.api_server.call("PUT", "/nodes/pve/firewall/rules/1", **change)
    cluster.apply()
    assert nfs_rules(cluster) == [ACCEPT, DROP]
