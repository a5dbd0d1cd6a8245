"""Keys in `vars`: a lookup that is unset stops the run, and a literal key is warned of and masked."""

import json
import subprocess
import sys

import pytest

from kbfleet.ansible import playbook
from kbfleet.ansible.inventory import Inventory, fleet_inventory
from kbfleet.config.role_variables import key_warnings, literal_keys, required_environment
from kbfleet.errors import CommandError, PreflightError
from kbfleet.util.clock import Clock
from tests.support.fleet_text import fleet_text, load

KEY = "sk-ant-" + "q8Zr2LmX0vT5bK9wYc3NhD7e"
LOOKUP = "{{ lookup('env', 'BUILDER_KEY') }}"
WITH_DEFAULT = "{{ lookup('env', 'NEVER_SET') | default('!') }}"
LOCAL = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}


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


def test_keys_are_told_from_other_values():
    random = "q8Zr2LmX0vT5bK9wYc3NhD7e"
    harmless = {
        "sha": random,
        "public_key": random,
        "api_key": LOOKUP,
        "key": "/etc/ssl/private/site-2026.key",
    }
    found = literal_keys(harmless | {"env": {"HEADER": f"Bearer {KEY}"}, "forge_token": random + "x"})
    assert list(found.values()) == ["env.HEADER", "forge_token"]


def test_a_key_in_a_command_or_a_url_draws_the_warning_too():
    text = fleet_text(
        defaults=f"{{program: {{command: K={KEY} ./run}}}}",
        services=f"{{openai: {{url: 'https://a.org/{KEY}'}}}}",
    )
    assert [warning.split()[1] for warning in key_warnings(load(text))] == [
        "defaults.program.command",
        "services.openai",
    ]


def test_a_playbook_run_by_hand_gets_the_key_that_the_inventory_hides_and_fails_on_an_unset_lookup(
    cluster, tmp_path, monkeypatch
):
    cluster.set("workspaces.labo.agents.carol.vars", {"model_key": KEY, "other": LOOKUP + WITH_DEFAULT})
    cluster.set("nodes.pve.host_key", cluster.own_key)
    (warning,) = cluster.fleet().plan().notices
    assert warning.startswith("WARNING: workspaces.labo.agents.carol.vars.model_key holds what looks")
    assert ("kbfleet secret set" in warning, KEY in warning) == (True, False)
    fleet = cluster.fleet()
    printed = json.dumps(fleet_inventory(fleet.config, fleet.state()).for_script())
    assert KEY not in printed
    script = tmp_path / "inventory"
    script.write_text(f"#!/bin/sh\ncat <<'END'\n{printed}\nEND\n")
    script.chmod(0o755)

    def shown():
        debug = ["labo-carol", "-i", script, "-m", "debug", "-a", "msg=<{{model_key}}|{{other}}>"]
        command = [sys.executable, "-m", "ansible", "adhoc", *debug]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=playbook.ansible_environment(), **options).stdout

    assert "BUILDER_KEY is not set" in shown()
    monkeypatch.setenv("BUILDER_KEY", "value")
    assert f"<{KEY}|value!>" in shown()


def test_a_role_that_prints_a_literal_key_has_it_masked(tmp_path, monkeypatch):
    play = {"hosts": "all", "gather_facts": False, "tasks": [{"fail": {"msg": "Bad key {{ model_key }}."}}]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    monkeypatch.setattr(playbook, "PLAYBOOK", tmp_path / "play.yml")
    with pytest.raises(CommandError, match=r"Bad key \[hidden\]"):
        playbook.run_playbook(
            Inventory({"agents": ["vm"]}, {"vm": LOCAL | {"model_key": KEY}}), "vm", [], "vm", Clock()
        )
    log = (tmp_path / "cache/kbfleet/logs/vm.log").read_text()
    assert ("Bad key" in log, KEY in log) == (True, False)
