"""What the provisioner hands to the roles, and what it leaves alone on this computer."""

import shutil
import subprocess
import sys

import pytest

from kbfleet.ansible import bundle, search_model, variables
from kbfleet.ansible.variables import Digests, agent_variables, template_variables
from kbfleet.config.agent_key import AgentKey
from tests.support.fleet_text import fleet_text, load


def test_the_template_can_turn_unattended_tools_off():
    rest = "template: {vars: {kb_mcp_clients_unattended: false}}\nworkspaces: {w: {agents: [a]}}\n"
    config = load(fleet_text(rest))
    for given in (template_variables(config), agent_variables(config, AgentKey("w/a"))):
        assert given["kb_mcp_clients_unattended"] is False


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


@pytest.mark.parametrize(
    ("changed", "renews_node", "renews_template"),
    [
        ("kbvault/keeper/sandbox/daemon.py", True, False),
        ("kbvault/api/keeper/messages.py", True, False),
        ("roles/kb_keeper/tasks/main.yml", True, False),
        ("roles/kb_mcp_server/tasks/main.yml", False, True),
        ("roles/kb_package/tasks/main.yml", True, True),
        ("kbvault/store/files.py", True, True),
    ],
)
def test_a_change_renews_only_the_machines_that_run_it(
    cluster, tmp_path, monkeypatch, changed, renews_node, renews_template
):
    skipped = shutil.ignore_patterns("__pycache__")
    for module, name, copy in ((bundle, "SOURCE", "kbvault"), (variables, "ROLES", "roles")):
        monkeypatch.setattr(
            module, name, shutil.copytree(getattr(module, name), tmp_path / copy, ignore=skipped)
        )
    monkeypatch.setattr(variables, "package_digest", bundle.package_digest.__wrapped__)
    before = Digests(cluster.fleet().config)
    with (tmp_path / changed).open("a") as file:
        file.write("# a comment\n")
    after = Digests(cluster.fleet().config)
    assert (after.node != before.node, after.template != before.template) == (renews_node, renews_template)


def test_the_package_for_vms_works_without_the_keeper(tmp_path):
    bundle._add_source(tmp_path, with_keeper=False)
    assert not list(tmp_path.rglob("keeper"))
    code = """
import pkgutil, sys, kbvault, kbvault.cli
for module in pkgutil.walk_packages(kbvault.__path__, "kbvault."):
    if not module.name.endswith("__main__") and ".semantic." not in module.name:
        __import__(module.name)
sys.exit(kbvault.cli.main(["keeper", "setup", "acme"]))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "lib", capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition(".")[0]) == (
        1,
        "kb: The keeper is installed on nodes only",
    )
