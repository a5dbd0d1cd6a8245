"""`--set`, and what `--update` makes of it in the fleet file."""

import pytest

from kbfleet import changes
from kbfleet.config.assignments import with_assignments
from kbfleet.errors import UsageError
from tests.support.fleet_text import fleet_text, load, public_key

ADA, BOB = public_key(2), public_key(3)
BLOCK = f"""\
workspaces:
  acme:
    language: fr
    people:
      ada: {ADA}  # the owner
      bob: {BOB}
    agents:
      eve: {{cores: 4, vars: {{port: 80}}}}
"""
FLOW = f"workspaces:\n  acme: {{people: {{ada: {ADA}, bob: {BOB}}}, agents: [eve]}}\n"
SHARED = f"workspaces:\n  other: {{people: &team {{ada: {ADA}, bob: {BOB}}}}}\n  acme: {{people: *team}}\n"


def updated(text, *assignments, name="acme"):
    settings = with_assignments({}, ("workspaces", "new"), assignments)
    change = changes.or_update(changes.create_workspace(name, settings.get("agents", ()), settings), settings)
    edited = change.edit(text)
    assert change.edit(edited) == edited
    return edited


@pytest.mark.parametrize("workspaces", [BLOCK, FLOW, SHARED])
@pytest.mark.parametrize(
    ("assignment", "left"),
    [
        ("people.bob=null", ["ada"]),
        ('people={"bob": null}', ["ada"]),
        (f'people={{"bob": null, "cy": "{public_key(4)}"}}', ["ada", "cy"]),
        ("people={ada: null, bob: null}", []),
        ("people={}", []),
        ("people=null", []),
        ("people.nobody=null", ["ada", "bob"]),
        (f"people.ada={ADA}", ["ada", "bob"]),
    ],
)
def test_null_takes_a_persons_key_away(workspaces, assignment, left):
    before = fleet_text(workspaces)
    old, new = load(before).workspaces, load(updated(before, assignment)).workspaces
    assert list(new["acme"].people) == left
    assert (new["acme"].agents, new.get("other")) == (old["acme"].agents, old.get("other"))


def test_null_restores_a_default_but_removes_no_agent_and_is_a_value_in_vars():
    nulls = ["language=null", "agents.eve.cores=null", "agents.eve.vars.port=null", "description=null"]
    text = updated(fleet_text(BLOCK), *nulls)
    assert text == fleet_text(BLOCK).replace("    language: fr\n", "").replace(
        "{cores: 4, vars: {port: 80}}", "{vars: {port: null}}"
    )
    for harmless in ("agents=null", "agents={}", "agents.eve=null", "agents.eve={}"):
        assert updated(text, harmless) == text


def test_a_new_workspace_has_nothing_to_take_away():
    text = updated(fleet_text(BLOCK), f"people={{bob: null, ada: {ADA}}}", "language=null", name="new")
    assert load(text).workspaces["new"].people == {"ada": ADA}


@pytest.mark.parametrize(
    ("assignment", "said"), [("peple=null", "no setting 'peple'"), ("people.Bob=null", "Did you mean bob")]
)
def test_a_misspelt_removal_is_refused(assignment, said):
    with pytest.raises(UsageError, match=said):
        updated(fleet_text(BLOCK), assignment)


@pytest.mark.parametrize(
    ("assignment", "written"),
    [
        ('budget={"tokens_per_day": 1000}', "tokens_per_day: 1000\n"),
        ("budget.tokens_per_day=2_000_000", "tokens_per_day: 2000000\n"),
        ("defaults.cores=04", "cores: 4\n"),
        ("defaults.cores=4", "cores: 4\n"),
        ('defaults.cores="4"', "cores: 4\n"),
        ("defaults.sudo=true", "sudo: true\n"),
        ("record_queries=no", "record_queries: false\n"),
        ("agents={ada: {cores: 1}}", "cores: 1\n"),
        ("egress=[{to: 192.0.2.1, ports: [443, 80-81]}]", 'ports: [443, "80-81"]'),
        ("description=2026", 'description: "2026"\n'),
        ("description=true", 'description: "true"\n'),
        ('description="null"', 'description: "null"\n'),
        ("defaults.model=4.10", 'model: "4.10"\n'),
        ('defaults.vars={"a": "4", "b": 4}', 'a: "4"\n        b: 4\n'),
    ],
)
def test_numbers_and_booleans_keep_their_type_and_text_stays_text(assignment, written):
    text = updated(fleet_text(BLOCK), assignment)
    assert written in text
    assert load(text).workspaces["acme"].people.keys() == {"ada", "bob"}
