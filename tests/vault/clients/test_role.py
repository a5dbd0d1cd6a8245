"""The role on this machine. A stand-in for runuser keeps it out of real accounts."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROLES = Path(__file__).resolve().parents[3] / "roles"

RUNUSER = """#!/bin/sh
[ "$1 $3" = "--user --" ] || exit 2
[ "$2" = agent ] || { echo "runuser: user $2 does not exist" >&2; exit 1; }
shift 3
exec "$@"
"""

KB = """#!{python}
import os, sys
os.environ["HOME"] = {home!r}
from kbvault.cli import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def play(user, tmp_path):
    """Runs the role once for each set of variables, and gives what Ansible reported."""
    runuser = tmp_path / "runuser"
    runuser.write_text(RUNUSER)
    runuser.chmod(0o755)
    user.kb.write_text(KB.format(python=sys.executable, home=str(user.home)))
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "LANG": "C.UTF-8",
        "ANSIBLE_ROLES_PATH": str(ROLES),
        "ANSIBLE_PIPELINING": "true",
        # The connecting account's variables must not move the user's files.
        "CODEX_HOME": str(tmp_path / "elsewhere"),
    }

    def one_play(given):
        values = {"vault": str(user.vault), "command": str(user.kb), **given}
        variables = {f"kb_mcp_clients_{name}": value for name, value in values.items()}
        role = {"role": "kb_mcp_clients", "ignore_errors": True}
        return {"hosts": "localhost", "gather_facts": False, "vars": variables, "roles": [role]}

    def play(*steps, options=()):
        (tmp_path / "site.yml").write_text(json.dumps([one_play(step) for step in steps]))
        command = [Path(sys.executable).with_name("ansible-playbook"), "site.yml", *options]
        run = subprocess.run(command, env=environment, cwd=tmp_path, input="", capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        return re.findall(r"the agent programs\] \*+\n.*?^(ok|changed|fatal): ", run.stdout, re.M | re.S)

    return play


def test_the_role_converges_and_drops_a_client_that_is_no_longer_listed(user, play):
    user.write(".codex/config.toml", "# mine\n")
    user.write(".gemini/settings.json", "{broken")
    both = {"names": ["claude-code", "codex"]}

    assert play(both, both, {"command": "/not/installed/kb"}) == ["changed", "ok", "fatal"]
    assert 'default_tools_approval_mode = "approve"' in user.read(".codex/config.toml")

    assert play({"names": ["claude-code"], "unattended": False}) == ["changed"]
    assert user.read(".codex/config.toml") == "# mine\n"
    assert user.read_json(".claude.json")["mcpServers"]["kb"]["args"][-1] == str(user.vault)
    assert user.read_json(".claude/settings.json") == {}


def test_check_mode_reports_truthfully_and_writes_nothing(user, play):
    user.connect("claude-code", "--unattended")
    user.write(".gemini/settings.json", "{broken")
    before = user.files()
    steps = [
        ({}, "ok"),
        ({"names": []}, "changed"),
        ({"names": ["gemini"]}, "fatal"),
        ({"command": "/not/installed/kb"}, "changed"),
        ({"user": "not-made-yet"}, "changed"),
    ]

    assert play(*(given for given, _ in steps), options=["--check"]) == [outcome for _, outcome in steps]
    assert user.files() == before
