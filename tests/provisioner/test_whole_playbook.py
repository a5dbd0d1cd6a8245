"""Apply runs site.yml whole, or fails. Here our roles only say that they ran."""

import json
import sys
from unittest.mock import Mock

import pytest

from kbfleet.ansible import playbook
from kbfleet.ansible.inventory import Inventory
from kbfleet.config.agent_key import AgentKey
from kbfleet.engine import ssh_machines
from kbfleet.errors import CommandError
from kbfleet.resources import ROLES
from kbfleet.util.clock import Clock

pytestmark = pytest.mark.slow

FOR_OTHER_PLAYBOOKS = """\
[defaults]
transport = local
display_ok_hosts = false
force_color = true
[inventory]
enable_plugins = ini
[tags]
run = web
skip = template, kbfleet_template
"""
OWN_ROLES = {
    "vault_hosts": {"kbfleet_node_roles": ["own"]},
    "agents": {"kbfleet_template_roles": [], "kbfleet_agent_roles": ["own"]},
}


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Runs the playbook with an operator's role of these tasks, and returns its log."""

    def write_role(name, *tasks):
        (folder := tmp_path / "roles" / name / "tasks").mkdir(parents=True)
        (folder / "main.yml").write_text(json.dumps(tasks))

    def run(group, *tasks, options=(), **variables):
        write_role("own", *tasks)
        variables |= OWN_ROLES[group] | {"ansible_python_interpreter": sys.executable}
        playbook.run_playbook(Inventory({group: ["vm"]}, {"vm": variables}), "vm", options, "vm", Clock())
        return (tmp_path / "cache/kbfleet/logs/vm.log").read_text()

    for role in ROLES.glob("kb_*"):
        write_role(role.name, {"debug": {"msg": f"{role.name} ran by {{{{ ansible_connection }}}}"}})
    monkeypatch.setattr(playbook, "ROLES", tmp_path / "roles")
    monkeypatch.chdir(tmp_path)
    return run


def test_an_ansible_cfg_for_other_playbooks_turns_nothing_off(play, tmp_path, monkeypatch):
    (tmp_path / "ansible.cfg").write_text(FOR_OTHER_PLAYBOOKS)
    monkeypatch.setitem(OWN_ROLES["agents"], "kbfleet_agent_roles", [])  # so nothing needs a connection
    log = play("agents")
    assert ("kb_agent_base ran by ssh" in log, "kb_mcp_clients ran by ssh" in log) == (True, True)


def test_tags_in_the_environment_turn_nothing_off(play, monkeypatch):
    monkeypatch.setenv("ANSIBLE_RUN_TAGS", "deploy")
    monkeypatch.setenv("ANSIBLE_SKIP_TAGS", "slow")
    log = play("vault_hosts", {"debug": {"msg": "own ran"}, "tags": ["slow"]}, ansible_connection="local")
    assert ("kb_keeper ran" in log, "own ran" in log) == (True, True)


@pytest.mark.parametrize(("group", "way_out"), [("vault_hosts", "end_play"), ("agents", "end_host")])
def test_a_play_that_a_role_ends_early_is_a_failure(play, group, way_out):
    with pytest.raises(CommandError, match=r"stopped before its end on vm.*meta: end_role"):
        play(group, {"meta": way_out}, ansible_connection="local")


def test_a_clone_skips_what_its_template_has_and_no_task_of_an_agents_own_role(play, monkeypatch):
    monkeypatch.setattr(ssh_machines, "agent_member", Mock())
    machines = Mock()
    ssh_machines.SshMachines.play_agent(machines, None, None, AgentKey("web/a"), from_template=True)
    options = machines._play.call_args.args[4:]
    task = {"debug": {"msg": "own ran"}, "tags": ["template"]}
    log = play("agents", task, options=options, ansible_connection="local")
    assert ("kb_agent_base ran" in log, "own ran" in log) == (False, True)
