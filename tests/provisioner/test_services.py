"""Planning and applying the gateway, the proxy and the programs, on simulated machines."""

import json
import re

import pytest

from kbfleet.domain.service_files import domain_pattern
from kbfleet.errors import ApplyError, KbfleetError, PreflightError, UsageError
from tests.support.simulated_cluster import TWO_WORKSPACES, Cluster

KEY = "not-a-real-key-0123"
AGENTS_AT_WORK = """\
services:
  forge: {url: https://git.example.org, header: "Authorization: token {secret}", paths: [/api/*]}
workspaces:
  atelier:
    services: [forge, anthropic]
    budget: {tokens_per_day: 5000}
    egress: [pypi.org, "*.docs.example.org"]
    defaults: {program: claude-code, sudo: true}
    agents:
      alice: {model: big}
      bob: {program: {command: ./run}, packages: [git]}
  labo:
    agents:
      carol: {}
"""


@pytest.fixture
def working(bare):
    bare.declare(AGENTS_AT_WORK)
    bare.apply()
    return bare


def inside(cluster, name):
    return cluster.inside(cluster.vm(name).vmid)


def open_ports(rules):
    return {rule.get("dport") for rule in rules if rule["action"] == "ACCEPT"}


def vm_ports(cluster, name):
    return open_ports(cluster.as_admin("GET", name, "/firewall/rules"))


def test_a_fleet_that_uses_none_of_it_installs_none_of_it(bare):
    bare.apply()
    assert (bare.nodes["pve"].installed_services, bare.nodes["pve"].service_files) == (set(), {})
    assert not [write for write in bare.writes if write[0] in ("services", "guest settings", "program")]
    assert open_ports(bare.api_server.call("GET", "/nodes/pve/firewall/rules")) == {"2049"}


def test_each_workspace_gets_its_own_services_and_no_others(working):
    node = working.nodes["pve"]
    assert node.running_services == {"gateway", "proxy", "tasks"}
    told = json.loads(node.service_files["gateway/atelier.json"])
    assert [agent["address"] for agent in told["agents"]] == [
        working.address(f"atelier-{n}") for n in ("alice", "bob")
    ]
    assert (told["tokens_per_day"], told["is_egress_restricted"]) == (5000, True)
    assert [(service["api"], service["url"]) for service in told["services"].values()] == [
        ("", "https://git.example.org"),
        ("anthropic", "https://api.anthropic.com"),
    ]
    assert open_ports(working.api_server.call("GET", "/nodes/pve/firewall/rules")) == {
        "2049",
        "7780",
        "7781",
        "7782",
    }
    assert vm_ports(working, "atelier-alice") == {"22", "2049", "7780", "7781", "7782"}
    assert vm_ports(working, "labo-carol") == {"22", "2049"}
    alice, bob = inside(working, "atelier-alice"), inside(working, "atelier-bob")
    assert alice.settings.environment["ANTHROPIC_BASE_URL"] == "http://10.77.0.1:7780/anthropic"
    assert (alice.settings.program.service, alice.settings.program.model, alice.program_setups) == (
        "anthropic",
        "big",
        1,
    )
    assert (bob.settings.program.command, bob.settings.sudo, bob.program_setups) == ("./run", True, 0)
    assert inside(working, "labo-carol").settings is None
    assert working.plan() == {}


def test_a_clone_runs_no_playbook_for_a_program_that_its_template_holds(working):
    assert [write[1] for write in working.writes if write[0] == "play" and "/" in write[1]] == ["atelier/bob"]


def test_a_scoped_apply_installs_what_its_workspace_is_the_first_to_need(cluster):
    cluster.fleet().create_workspace("neuf", agents={"dan": {"packages": ["git"]}}, services=["openai"])
    assert ("play", "neuf/dan") in cluster.writes
    assert cluster.nodes["pve"].running_services == {"gateway"}
    assert cluster.plan() == {}


def test_a_stopped_service_is_drift_and_an_unused_one_is_stopped(working):
    working.nodes["pve"].running_services.remove("proxy")
    assert working.plan() == {"services atelier": "start the proxy"}
    working.declare(TWO_WORKSPACES)
    working.apply()
    node = working.nodes["pve"]  # the queue stays, for its results
    assert (node.running_services, set(node.service_files)) == (
        {"tasks"},
        {"tasks.json", "tasks/atelier.json"},
    )
    assert inside(working, "atelier-alice").settings.digest == ""
    assert working.plan() == {}


def test_an_apply_for_one_agent_says_when_the_others_need_one_too(working):
    working.set("workspaces.atelier.egress", "internet")
    assert "--only atelier` next" in " ".join(working.fleet().plan("atelier/bob").notices)


def test_an_address_leaves_the_services_before_it_is_freed(working):
    address = working.address("atelier-bob")
    working.writes.clear()
    working.fleet().remove_agent("bob")
    kinds = [write[0] for write in working.writes]
    assert kinds.index("services") < kinds.index("DELETE")
    assert not any(address in text for text in working.nodes["pve"].service_files.values())


@pytest.mark.parametrize("writes", range(1, 30, 4))
def test_an_apply_that_is_killed_while_it_adds_them_is_finished_by_the_next(cluster, writes):
    cluster.declare(AGENTS_AT_WORK)
    cluster.kill_after(writes)
    with pytest.raises((KbfleetError, RuntimeError)):
        cluster.apply()
    assert cluster.revive()
    cluster.apply()
    assert (cluster.plan(), inside(cluster, "atelier-alice").program_setups) == ({}, 1)


def test_a_workspaces_key_follows_its_rename_and_goes_with_it(working):
    fleet, node = working.fleet(), working.nodes["pve"]
    assert sum("secret set" in notice for notice in fleet.plan().notices) == 2
    fleet.set_secret("anthropic", f" {KEY}\r\n")
    fleet.set_secret("forge", KEY, workspace="atelier")
    assert fleet.plan().notices == ()
    working.declare(AGENTS_AT_WORK.replace("  atelier:\n", "  usine:\n    renamed_from: atelier\n"))
    working.apply()
    assert node.keys == {"anthropic": KEY, "forge@usine": KEY}
    assert {path for path in node.service_files if "/" in path} == {
        "gateway/usine.json",
        "proxy/usine.conf",
        "tasks/usine.json",
    }
    assert KEY not in repr(working.node_files) + working.path.read_text()
    fleet.remove_workspace("usine")
    assert (node.keys, node.running_services) == ({"anthropic": KEY}, set())
    assert (fleet.remove_secret("anthropic").nodes, fleet.list_secrets()) == (("pve",), [])


@pytest.mark.parametrize(
    "key", ["", "short", f"Bearer {KEY}", f"API_KEY={KEY}", f'"{KEY}"', f"{KEY}\n{KEY}", "é" * 9]
)
def test_what_is_not_a_key_is_refused_and_not_repeated(bare, key):
    for arguments in (("anthropic", key), (KEY, "anthropic")):
        with pytest.raises(UsageError) as refusal:
            bare.fleet().set_secret(*arguments)
        assert (KEY in str(refusal.value), bare.nodes["pve"].keys) == (False, {})


def test_a_key_that_one_node_missed_is_an_error(tmp_path):
    with Cluster(tmp_path, nodes=("pve", "far")) as cluster:
        cluster.nodes["far"].reachable = False
        with pytest.raises(ApplyError, match="done on pve only"):
            cluster.fleet().set_secret("openai", KEY)


def test_doctor_warns_of_too_little_memory_no_model_and_an_open_provider(bare):
    bare.declare(
        AGENTS_AT_WORK.replace("pypi.org", '"*.anthropic.com"')
        .replace("carol: {}", "carol: {program: codex}")
        .replace("{model: big}", "{memory: 2G}")
    )
    problems, remarks = bare.fleet().doctor()
    assert problems == []
    for words in (
        "alice has 2G of memory, and claude-code needs 4G",
        "carol has no model",
        "opens api.anthropic.com",
    ):
        assert sum(words in remark for remark in remarks) == 1
    bare.set("workspaces.labo.agents.carol.program", "hermes")
    with pytest.raises(PreflightError, match="Set the agent's `model`"):
        bare.apply()


def test_a_wildcard_opens_the_names_below_a_domain_and_nothing_else():
    hosts = [
        "a.example.org",
        "a.b.example.org",
        "example.org",
        "badexample.org",
        "a.example.org.bad",
        "exampleXorg",
    ]
    assert [host for host in hosts if re.search(domain_pattern("*.example.org"), host)] == hosts[:2]
    assert [host for host in hosts if re.search(domain_pattern("example.org"), host)] == ["example.org"]
