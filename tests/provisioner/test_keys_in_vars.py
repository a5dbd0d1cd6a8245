"""Keys in `vars`: a lookup that is unset stops the run, and so does a literal key."""

import json
import subprocess
import sys

import pytest

from kbfleet import Fleet
from kbfleet.ansible import playbook
from kbfleet.ansible.inventory import fleet_inventory
from kbfleet.cli import main
from kbfleet.config.role_variables import required_environment
from kbfleet.errors import PreflightError
from tests.support.simulated_state import as_format_2

KEY = "sk-ant-" + "q8Zr2LmX0vT5bK9wYc3NhD7e"
LOOKUP = "{{ lookup('env', 'BUILDER_KEY') }}"
WITH_DEFAULT = "{{ lookup('env', 'NEVER_SET') | default('!') }}"


@pytest.mark.parametrize(
    ("text", "required"),
    [
        (LOOKUP, ["BUILDER_KEY"]),
        ("{% if lookup('env', 'A') %}{{ lookup('env', 'A') }}{% else %}dev{% endif %}", []),
        ("""{{'Bearer ' ~ lookup("ansible.builtin.env","A")|trim}} {{ lookup('env', 'B') }}""", ["A", "B"]),
        ("{{ lookup('env', 'A', default='x') }} {{ lookup('env', 'B') | default('x', true) }}", []),
        ("{{ lookup('env', 'A') or 'x' }} lookup('env', 'B')", []),
    ],
)
def test_a_lookup_is_required_unless_it_has_a_fallback(text, required):
    assert required_environment({"deep": [{"value": text}]}) == required


def test_an_unset_lookup_stops_only_the_applies_that_would_run_roles(cluster, monkeypatch):
    cluster.set("workspaces.labo.defaults.vars.model_key", LOOKUP)
    monkeypatch.setenv("BUILDER_KEY", "")
    with pytest.raises(PreflightError, match="labo/carol look up BUILDER_KEY, which is unset"):
        cluster.apply()
    assert cluster.writes == []
    monkeypatch.setenv("BUILDER_KEY", "value")
    cluster.apply()
    monkeypatch.delenv("BUILDER_KEY")
    assert cluster.fleet().add_agent("atelier", "dan").outcomes


@pytest.fixture
def kbfleet(cluster, monkeypatch, capsys):
    monkeypatch.setattr(Fleet, "open", cluster.fleet)
    monkeypatch.setenv("KBFLEET_FILE", str(cluster.path))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kbfleet", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, " ".join("".join(capsys.readouterr()).split())

    return run


def as_an_earlier_release_left_it(cluster):
    as_format_2(cluster, fleet_file=cluster.path.read_text())


def on_the_node(cluster):
    return repr((cluster.nodes["pve"].states, cluster.node_files))


def test_a_literal_key_stops_every_change_and_is_never_printed(cluster, kbfleet):
    cluster.set("workspaces.labo.agents.carol.vars", {"model_key": KEY})
    text = cluster.path.read_text()
    for command in (
        "plan",
        "apply --yes",
        "apply --only atelier --yes",
        "agent add atelier/dan --yes",
        "agent restart atelier/bob --yes",
        "agent add labo/carol --update --set vars.x=3 --dry-run",
        "destroy --yes",
    ):
        status, said = kbfleet(*command.split())
        assert "workspaces.labo.agents.carol.vars.model_key. Give an API key to `kbfleet secret set`" in said
        assert (status > 0, KEY[7:] in said) == (True, False), command
    assert (cluster.writes, cluster.path.read_text()) == ([], text)

    status, said = kbfleet("agent", "remove", "labo/carol", "--dry-run", "--json")
    assert (status, "model_key: [hidden]" in said, KEY[7:] in said) == (0, True, False)
    fleet = cluster.fleet()
    assert "vars.model_key" in fleet.status().problems[0]
    assert (kbfleet("agent", "list")[0], fleet.quarantine_agent("bob")) == (0, "atelier/bob")
    assert fleet.pull().read_text() == text


def test_an_edit_takes_the_key_out_of_the_file_and_of_the_state(cluster, kbfleet, monkeypatch):
    cluster.set("workspaces.labo.agents.carol.vars", {"model_key": KEY})
    as_an_earlier_release_left_it(cluster)
    monkeypatch.setenv("BUILDER_KEY", KEY)
    assert (
        kbfleet("agent", "add", "labo/carol", "--update", f"--set=vars.model_key={LOOKUP}", "--yes")[0] == 0
    )
    assert KEY not in cluster.path.read_text() + on_the_node(cluster)


def test_an_apply_with_nothing_else_to_do_clears_the_key_from_the_state(cluster, kbfleet):
    text = cluster.path.read_text()
    cluster.path.write_text(f"{text}# model_key: {KEY}\n")
    as_an_earlier_release_left_it(cluster)
    cluster.path.write_text(text)
    assert '"changed": true' in kbfleet("apply", "--dry-run", "--json")[1]
    assert KEY in on_the_node(cluster)
    cluster.apply()
    assert KEY not in on_the_node(cluster)
    cluster.writes.clear()
    cluster.apply()
    assert cluster.writes == []


def test_a_playbook_run_by_hand_fails_on_a_literal_key_and_on_an_unset_lookup(cluster, tmp_path, monkeypatch):
    cluster.set("workspaces.labo.agents.carol.vars", {"model_key": KEY, "other": LOOKUP + WITH_DEFAULT})
    cluster.set("nodes.pve.host_key", cluster.own_key)
    fleet = cluster.fleet()
    printed = json.dumps(fleet_inventory(fleet.config, fleet.state()).for_script())
    assert KEY not in printed
    script = tmp_path / "inventory"
    script.write_text(f"#!/bin/sh\ncat <<'END'\n{printed}\nEND\n")
    script.chmod(0o755)

    def shown(name):
        debug = ["labo-carol", "-i", script, "-m", "debug", "-a", f"msg=<{{{{{name}}}}}>"]
        command = [sys.executable, "-m", "ansible", "adhoc", *debug]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=playbook.ansible_environment(), **options).stdout

    assert "BUILDER_KEY is not set" in shown("other")
    monkeypatch.setenv("BUILDER_KEY", "value")
    assert "<value!>" in shown("other")
    assert "holds a literal key" in shown("model_key")
