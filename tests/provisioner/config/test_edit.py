"""Edits change what they were asked to, and nothing else."""

import json

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kbfleet.config.edit import add_agent, add_workspace, remove_agent, remove_workspace, set_value
from kbfleet.errors import AlreadyExistsError, FleetFileError, NotFoundError
from tests.support.fleet_text import EXAMPLE, fleet_text, load


def with_agents(agents):
    return f"workspaces:\n  w:\n    agents:{agents}\n  # about x\n  x:\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "\n      b:\n        cores: 4"),
        (" {}  # none", "  # none\n      b:\n        cores: 4"),
        (" [a]  # one", " [a, b: {cores: 4}]  # one"),
        (" {a: }", " {a: , b: {cores: 4} }"),
        ("\n    - a", "\n    - a\n    - b:\n        cores: 4"),
        ("\n      a:\n        # disk: 9G", "\n      a:\n        # disk: 9G\n      b:\n        cores: 4"),
    ],
)
def test_an_agent_is_added_in_the_style_of_its_neighbours(before, after):
    assert add_agent(with_agents(before), "w", "b", {"cores": 4, "disk": None}) == with_agents(after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" [a, b]  # two", " [a]  # two"),
        (" [b, a]", " [a]"),
        (" [b]", " []"),
        (" [\n      a,  # stays\n      b\n    ]", " [\n      a,  # stays\n    ]"),
        ("\n      # above\n      b:\n        cores: 4\n      # below", "\n      # above\n      # below"),
        ("\n    - b\n    - a  # stays", "\n    - a  # stays"),
    ],
)
def test_an_agent_is_removed(before, after):
    assert remove_agent(with_agents(before), "w", "b") == with_agents(after)


def test_a_value_is_replaced_in_place():
    text = (
        "# top\nname: a\nworkspaces:\n  w:\n    vault_size:   1G   # why\n"
        "    description: |  # prose\n      old\n"
    )
    text = set_value(text, ["revision"], 1)
    text = set_value(text, ["revision"], 2)
    text = set_value(text, ["workspaces", "w", "vault_size"], "2G")
    text = set_value(text, ["workspaces", "w", "description"], "new")
    assert text == (
        "# top\nname: a\nrevision: 2\nworkspaces:\n  w:\n    vault_size:   2G   # why\n"
        "    description: new  # prose\n"
    )


def test_a_text_block_that_keeps_its_blank_lines_can_be_followed():
    text = fleet_text("workspaces:\n  w:\n    description: |+\n      words\n\n")
    assert load(add_workspace(text, "x", {})).workspaces["w"].description == "words\n\n"


def test_adding_then_removing_gives_the_same_text():
    text = EXAMPLE.read_text("utf-8")
    assert remove_workspace(add_workspace(text, "new", {"agents": ["a"]}), "new") == text


@pytest.mark.parametrize("name", ["no", "007", "null", "1e3", "0x1f", "2026-01-02", "y"])
def test_names_are_written_so_that_any_yaml_reader_agrees(name):
    text = add_agent(add_workspace(fleet_text(), name, {"agents": ["a"]}), name, name, {})
    assert yaml.safe_load(text)["workspaces"] == {name: {"agents": ["a", name]}}
    assert list(load(text).workspaces[name].agents) == ["a", name]


@given(
    st.text(max_size=60) | st.text(" \t\n\u00a0#:-'\"a{}[],|", max_size=12), st.sampled_from(["", "{a: }"])
)
@example("a\u00a0# b\u2028\x85\ufeff\r\n😀", "")
@example("{{ lookup('env', 'HOME') }}", "")
def test_any_description_round_trips(description, workspaces):
    text = add_workspace(fleet_text(workspaces=workspaces), "w", {"description": description})
    assert load(text).workspaces["w"].description == description


def test_vars_keep_their_types():
    variables = {"a": "no", "b": False, "c": "1.5", "d": [1e20, None, {"e": "007"}], "f": {}, "g": "1.2.3.4"}
    assert load(set_value(fleet_text(), ["defaults", "vars"], variables)).defaults.vars == variables


def test_an_edit_never_spreads_through_an_anchor():
    text = fleet_text(with_agents("\n      a: &big {cores: 8}\n      b: *big"))
    fleet = load(set_value(text, ["workspaces", "w", "agents", "b", "cores"], 3))
    assert (fleet.agent("w", "a").cores, fleet.agent("w", "b").cores) == (8, 3)
    with pytest.raises(FleetFileError, match=r"line 10: .*share an anchor.*by hand"):
        set_value(text, ["workspaces", "w", "agents", "a", "cores"], 3)
    with pytest.raises(FleetFileError, match="by hand"):
        remove_agent(text, "w", "a")


def test_refusals():
    text = fleet_text(workspaces="{website: {agents: [alice]}}")
    with pytest.raises(AlreadyExistsError, match="agent 'alice'"):
        add_agent(text, "website", "alice", {})
    with pytest.raises(AlreadyExistsError, match="workspace 'website'"):
        add_workspace(text, "website", {})
    with pytest.raises(NotFoundError, match="Did you mean website"):
        add_agent(text, "websit", "bob", {})
    with pytest.raises(NotFoundError, match="Did you mean alice"):
        remove_agent(text, "website", "alic")
    with pytest.raises(FleetFileError, match="single value"):
        set_value(text, ["name", "inner"], 1)


LAYOUTS = [
    fleet_text(),
    fleet_text("workspaces:  # kept 😀\n# kept too"),
    fleet_text("workspaces: [a, 'no']  # kept\n"),
    fleet_text("workspaces:\n- a\n# kept\n- b:\n    agents:\n    - a\n    - {b: {cores: 2}}"),
    fleet_text("workspaces:\n\ta:\n\t\tagents:\n\t\t\tb:\n# kept\n\tb:\n\t\tagents: [a]\nrevision: 1"),
    fleet_text("workspaces:\n    a:\n        description: >\n            😀 words\n\n# kept\n    b: ~\n"),
    fleet_text(
        "workspaces: {  # kept\n  a: {agents: {a, b: , 007: {}}},\n  b: {agents: [\n    a,\n    b,\n  ]}\n}\n"
    ),
    fleet_text(
        "defaults: &big\n  cores: 2\nworkspaces:\n  a:\n    agents:\n      a: *big\n      b: {<<: *big}\n"
    ),
    json.dumps(yaml.safe_load(fleet_text(workspaces="{a: {agents: {a: , b: {}}}}")), indent=2),
]
NAMES = st.sampled_from(["a", "b", "no", "007", "null"])


@pytest.mark.parametrize("text", LAYOUTS, ids=range(len(LAYOUTS)))
@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from(["toggle", "resize", "drop"]), NAMES, NAMES), min_size=4, max_size=12)
)
def test_a_series_of_edits_agrees_with_a_plain_dict(text, steps):
    def cores(text):
        spaces = load(text).workspaces.items()
        return {space: {name: agent.cores for name, agent in each.agents.items()} for space, each in spaces}

    expected, comments = cores(text), text.count("# kept")
    for count, (action, workspace, agent) in enumerate(steps, 3):
        if workspace not in expected:
            text = add_workspace(text, workspace, {"agents": [agent] if count % 2 else {agent: {}}})
            expected[workspace] = {agent: 2}
        elif action == "drop":
            text = remove_workspace(text, workspace)
            del expected[workspace]
        elif agent not in expected[workspace]:
            text = add_agent(text, workspace, agent, {"cores": count} if count % 2 else {})
            expected[workspace][agent] = count if count % 2 else 2
        elif action == "resize":
            text = set_value(text, ["workspaces", workspace, "agents", agent, "cores"], count)
            expected[workspace][agent] = count
        else:
            text = remove_agent(text, workspace, agent)
            del expected[workspace][agent]
        assert cores(text) == expected
        assert text.count("# kept") == comments
