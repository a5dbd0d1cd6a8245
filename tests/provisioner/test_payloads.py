"""What the provisioner hands to the roles, and what it leaves alone on this computer."""

import subprocess
import sys

import pytest

from kbfleet.ansible import search_model
from kbfleet.ansible.variables import agent_variables, template_variables
from tests.support.fleet_text import fleet_text, load


def test_the_template_can_turn_unattended_tools_off():
    rest = "template: {vars: {kb_mcp_clients_unattended: false}}\nworkspaces: {w: {agents: [a]}}\n"
    config = load(fleet_text(rest))
    for variables in (template_variables(config), agent_variables(config, "w/a")):
        assert variables["kb_mcp_clients_unattended"] is False


@pytest.mark.parametrize("answer", [("../3.13", "x86_64"), ("3.13", "--offline"), ("3.13", "a/b")])
def test_the_search_model_is_packed_only_for_a_usable_python(monkeypatch, capsys, answer):
    monkeypatch.setattr(search_model, "build", lambda *_: pytest.fail("it was packed"))
    monkeypatch.setattr("sys.argv", ["search_model", "--", *answer, "owner/model"])
    with pytest.raises(SystemExit):
        search_model.main()
    assert "no usable Python version" in capsys.readouterr().err


def test_importing_fleet_leaves_the_environment_as_it_was():
    code = (
        "import os; e = os.environ; was = dict(e); from kbfleet import Fleet; print(e.items() ^ was.items())"
    )
    done = subprocess.run([sys.executable, "-c", code], env={}, capture_output=True, text=True, check=True)
    assert done.stdout == "set()\n"
