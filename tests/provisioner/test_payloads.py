"""What the provisioner hands to the roles, and what it leaves alone on this computer."""

import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version

import pytest

from kbfleet.ansible import bundle, pack, search_model, variables
from kbfleet.ansible.variables import agent_variables, read_digests, template_variables
from kbfleet.config.agent_key import AgentKey
from tests.support.fleet_text import fleet_text, load


def test_the_template_can_turn_unattended_tools_off():
    rest = "template: {vars: {kb_mcp_clients_unattended: false}}\nworkspaces: {w: {agents: [a]}}\n"
    config = load(fleet_text(rest))
    for given in (template_variables(config), agent_variables(config, AgentKey("w/a"))):
        assert given["kb_mcp_clients_unattended"] is False


@pytest.mark.parametrize("answer", [("../3.13", "x86_64"), ("3.13", "--offline"), ("3.13", "a/b")])
def test_the_search_model_is_packed_only_for_a_usable_python(monkeypatch, capsys, answer):
    monkeypatch.setattr(search_model, "packed", lambda *_: pytest.fail("it was packed"))
    monkeypatch.setattr("sys.argv", ["pack", "--", "model", "owner/model", *answer])
    with pytest.raises(SystemExit):
        pack.main()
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
        ("packages/kbnode/keeper/sandbox/daemon.py", True, False),
        ("packages/kbnode/gateway/meter.py", True, False),
        ("packages/kbwire/keeper/messages.py", True, False),
        ("packages/kbvault/search/ranking.py", False, True),
        ("packages/kbvault/tools/trust.py", False, True),
        ("packages/kbvault/requirements.lock", False, True),
        ("packages/kbguest/tasks/worker.py", False, True),
        ("roles/kb_keeper/tasks/main.yml", True, False),
        ("roles/kb_mcp_server/tasks/main.yml", False, True),
        ("roles/kb_package/tasks/main.yml", True, True),
        ("roles/kb_archive/files/install.py", True, True),
        ("packages/kbvault/store/files.py", True, True),
    ],
)
def test_a_change_renews_only_the_machines_that_run_it(
    cluster, tmp_path, monkeypatch, changed, renews_node, renews_template
):
    skipped = shutil.ignore_patterns("__pycache__")
    for module, name, copy in ((bundle, "SOURCE", "packages"), (variables, "ROLES", "roles")):
        monkeypatch.setattr(
            module, name, shutil.copytree(getattr(module, name), tmp_path / copy, ignore=skipped)
        )
    monkeypatch.setattr(variables, "package_digest", bundle.package_digest.__wrapped__)
    before = read_digests(cluster.fleet().config)
    with (tmp_path / changed).open("a") as file:
        file.write("# a comment\n")
    after = read_digests(cluster.fleet().config)
    assert (after.node != before.node, after.template != before.template) == (renews_node, renews_template)


def kb_of(kind, folder):
    """Lay a bundle out, and return a runner that sees none of our code but that."""
    bundle._add_source(folder, kind)
    libraries = sysconfig.get_path("purelib")  # with -S, the checkout is not on the path

    def run(*arguments):
        command = [sys.executable, "-S", *arguments]
        path = {"PYTHONPATH": f"{folder}/lib:{libraries}"}
        return subprocess.run(command, cwd=folder, env=path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("kind", "packages"),
    [
        ("node", "kbnode kbvault kbwire"),
        ("guest", "kbguest kbvault kbwire"),
        ("both", "kbguest kbnode kbvault kbwire"),
    ],
)
@pytest.mark.slow
def test_a_bundle_holds_all_that_it_imports(tmp_path, kind, packages):
    run = kb_of(kind, tmp_path)
    assert sorted(path.name for path in (tmp_path / "lib").iterdir()) == packages.split()
    code = """
import pkgutil
for module in pkgutil.walk_packages(["lib"]):
    if not module.name.endswith("__main__"):
        __import__(module.name)
"""
    done = run("-c", code)
    assert (done.returncode, done.stderr) == (0, "")
    assert run("trial", "kbvault").returncode == 0
    assert run("kb", "--version").stdout == f"kb {version('kbfleet')}\n"


def test_a_vm_has_no_keeper(tmp_path):
    run = kb_of("guest", tmp_path)
    assert not list(tmp_path.rglob("keeper"))
    done = run("kb", "keeper", "setup", "acme")
    assert (done.returncode, done.stderr.partition(".")[0]) == (
        1,
        "kb: `kb keeper` is installed on nodes only",
    )
    assert run("kb", "program", "setup", "--help").returncode == 0


def test_a_node_has_no_search_and_still_answers_to_installed_commands(tmp_path):
    run = kb_of("node", tmp_path)
    assert not {"search", "index", "tools", "server"} & {path.name for path in tmp_path.rglob("*")}
    assert "only syncs the vault of acme" in run("kb", "keeper", "gate", "acme", "alice").stderr
    assert "is not running" in run("kb", "keeper", "call", "acme", "status").stdout
    assert run("kb", "gateway", "--help").returncode == 0
