"""What a fleet file that says nothing gets."""

import json

import pytest

from kbfleet import changes
from kbfleet.config.values import GIB
from kbnode.keeper.sandbox.publish.pages import workspace_page
from kbnode.keeper.workspace import Workspace
from tests.support.fleet_text import fleet_text, load, problems


def test_agents_reach_only_the_node_and_have_a_budget(bare):
    bare.declare("workspaces: {main: {agents: [a], services: [anthropic]}}")
    bare.apply()
    node = bare.fleet().state().nodes["pve"].nfs_address
    rules = bare.as_admin("GET", "main-a", "/firewall/rules")
    opened = {(r["dest"], r["dport"]) for r in rules if (r["type"], r["action"]) == ("out", "ACCEPT")}
    assert opened == {(node, "2049"), (node, "7780")}
    assert bare.as_admin("GET", "main-a", "/firewall/options")["policy_out"] in ("DROP", "REJECT")
    gateway = json.loads(bare.nodes["pve"].service_files["gateway/main.json"])
    assert (gateway["tokens_per_day"], gateway["is_egress_restricted"]) == (20_000_000, True)


def test_the_plan_says_what_the_defaults_take_away(bare):
    main = "workspaces: {main: {agents: [a], services: [anthropic], %s}}"
    before = (
        "egress: internet, budget: {tokens_per_day: unlimited}, defaults: {program: claude-code, memory: 2G}"
    )
    bare.declare(main % before, backup="none")
    bare.apply()
    bare.declare(main % "defaults: {program: claude-code}")
    plan = bare.plan()
    assert "budget unlimited → 20000000 tokens a day" in plan["services main"]
    assert "memory 2048 → 4096" in plan["vm main/a"]
    assert "no longer reaches the internet" in plan["vm main/a"]
    assert "backup" in plan["keeper main"]


@pytest.mark.parametrize(
    ("typed", "budget"), [("Unlimited", None), ("0", 0), ('"1000"', 1000), ("", 20_000_000)]
)
def test_a_budget_is_a_number_or_unlimited(typed, budget):
    config = load(fleet_text(f"workspaces: {{w: {{budget: {{tokens_per_day: {typed} }}}}}}"))
    assert config.workspaces["w"].budget.tokens_per_day == budget


@pytest.mark.parametrize(
    ("typed", "words"), [("20M", "or unlimited"), ("none", "or unlimited"), ("-1", "at least 0")]
)
def test_any_other_budget_is_refused(typed, words):
    (problem,) = problems(fleet_text(f"workspaces: {{w: {{budget: {{tokens_per_day: {typed} }}}}}}"))
    assert words in problem


@pytest.mark.parametrize(
    ("defaults", "own", "gib"),
    [
        ("{}", "{}", 2),
        ("{}", "{program: codex}", 2),
        ("{}", "{program: claude-code}", 4),
        ("{program: claude-code}", "{cores: 1}", 4),
        ("{program: claude-code}", "{program: none}", 2),
        ("{memory: 8G}", "{program: claude-code}", 8),
        ("{program: claude-code}", "{memory: 2G}", 2),
    ],
)
def test_an_agent_gets_the_memory_that_its_program_needs(defaults, own, gib):
    config = load(fleet_text(f"workspaces: {{w: {{agents: {{a: {own}}}}}}}", defaults=defaults))
    assert config.agent("w", "a").memory == gib * GIB


def test_the_workspaces_page_tells_agents_what_they_can_reach(bare):
    egress = "[pypi.org, {to: 10.0.0.5, ports: [443]}]"
    bare.declare(f"workspaces: {{shut: {{}}, open: {{language: fr, services: [openai], egress: {egress}}}}}")
    bare.apply()
    shut, opened = (
        workspace_page(Workspace.from_dict(bare.nodes["pve"].descriptions[name])) for name in ("shut", "open")
    )
    assert "Agents can reach:\n\n- this vault, at `~/kb`\n\nEverything else is blocked." in shut
    assert "`$KB_SERVICE_OPENAI_URL`\n- `pypi.org`\n- `10.0.0.5 (tcp 443)`\n\nTout le reste" in opened


@pytest.mark.parametrize("own", [{"packages": ["jq"]}, {"program": "codex"}])
def test_one_agents_software_puts_no_other_vm_out_of_date(cluster, own):
    cluster.set("spares", 1)
    cluster.apply()
    fleet = cluster.fleet()
    fleet.add_agent("labo", "eve", **own)
    fleet.fill_spares()
    assert all(agent.current_template for one in fleet.status().workspaces for agent in one.agents)
    assert cluster.plan() == {}
    rollout = fleet.preview(changes.roll_out_template())
    assert (rollout.consents, [step.subject for step in rollout.steps if step.destroys]) == ({}, [])
    assert ("play", "labo/eve") in cluster.writes  # a spare lacks the program, and a clone the package
    fleet.remove_agent("eve")
    assert all(agent.current_template for one in fleet.status().workspaces for agent in one.agents)


def test_an_agent_takes_no_spare_that_could_not_install_its_packages(cluster):
    cluster.set("spares", 1)
    cluster.apply()
    fleet = cluster.fleet()
    waiting = fleet.state().spares
    fleet.add_agent("labo", "eve", packages=["jq"])
    assert fleet.state().spares == waiting
    fleet.carry_out(changes.roll_out_template())
    fleet.add_agent("labo", "fay", packages=["jq"])
    assert fleet.state().spares == {}
