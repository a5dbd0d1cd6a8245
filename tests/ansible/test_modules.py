"""The modules, run by ansible-playbook. Their `kbfleet` is the real command, on a simulated cluster."""

import io
import json
import socketserver
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout

import pytest

from kbfleet import Fleet
from kbfleet.cli import main
from tests.support.fleet_text import public_key
from tests.support.simulated_cluster import Cluster

pytestmark = pytest.mark.slow

RELAY = """#!{python} -IS
import json, socket, sys
link = socket.create_connection(("127.0.0.1", {port})).makefile("rw")
print(json.dumps(sys.argv), file=link, flush=True)
status, output, errors = json.load(link)
sys.stdout.write(output), sys.stderr.write(errors), sys.exit(status)
"""
AWKWARD = "déjà: $HOME ~ #1 'a' \"b\" 😀"


class RunsKbfleet(socketserver.StreamRequestHandler):
    def handle(self):
        sys.argv = json.loads(self.rfile.readline())
        with (
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(io.StringIO()) as errors,
            pytest.raises(SystemExit) as ended,
        ):
            main()
        self.wfile.write(json.dumps([ended.value.code, output.getvalue(), errors.getvalue()]).encode())


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.delenv("KBFLEET_TOKEN", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "argv", [])
    with Cluster(tmp_path) as made:
        monkeypatch.setattr(Fleet, "open", made.fleet)
        yield made


@pytest.fixture
def play(cluster, ansible, tmp_path):
    """Runs tasks, each given as its module, its options and any keywords. Returns their results."""
    relay, results = tmp_path / "kbfleet", tmp_path / "results.json"

    def run(*tasks):
        steps = [
            {
                f"kbfleet.fleet.{module}": options,
                "register": f"r{number}",
                "ignore_errors": True,
                **dict(*more),
            }
            for number, (module, options, *more) in enumerate(tasks)
        ]
        registered = ", ".join(step["register"] for step in steps)
        steps.append({"copy": {"dest": str(results), "content": f"{{{{ [{registered}] | to_json }}}}"}})
        defaults = {"group/kbfleet.fleet.all": {"path": str(cluster.path), "executable": str(relay)}}
        book = [{"hosts": "localhost", "gather_facts": False, "module_defaults": defaults, "tasks": steps}]
        (tmp_path / "play.yml").write_text(json.dumps(book))
        done = ansible("playbook", "--diff", "play.yml")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(results.read_text())

    with socketserver.TCPServer(("127.0.0.1", 0), RunsKbfleet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        relay.write_text(RELAY.format(python=sys.executable, port=server.server_address[1]))
        relay.chmod(0o755)
        yield run
        server.shutdown()


def outcomes(results):
    return ["failed" if one["failed"] else "changed" if one["changed"] else "ok" for one in results]


def test_check_mode_tells_what_a_run_would_do_or_refuse_and_changes_nothing(cluster, play):
    text, check, allow = cluster.path.read_text(), {"check_mode": True}, {"allow": ["firewall", "sdn"]}
    results = play(
        ("fleet", {}, check),
        ("fleet", allow, check),
        ("workspace", {"name": "acme", "agents": ["ada"], **allow}, check),
        ("agent", {"workspace": "atelier", "name": "eve", "settings": {"memroy": "4G"}}, check),
        ("fleet", {"state": "absent", "only": "labo"}),
    )
    assert outcomes(results) == ["failed", "changed", "changed", "failed", "failed"]
    assert ("--allow firewall,sdn" in results[0]["msg"], "memory" in results[3]["msg"]) == (True, True)
    assert {"+  acme:", "+ vm acme/ada"} <= {
        line.partition(": ")[0] for line in results[2]["diff"]["prepared"].splitlines()
    }
    assert (cluster.writes, cluster.path.read_text()) == ([], text)


def test_a_second_run_changes_nothing_and_new_settings_are_applied(cluster, play):
    variables = {"greeting": AWKWARD, "port": 80, "number": "80", "on": True}
    tasks = [
        ("fleet", {"allow": ["firewall", "sdn"]}),
        ("workspace", {"name": "acme", "agents": ["ada"], "settings": {"description": AWKWARD}}),
        ("agent", {"workspace": "acme", "name": "eve", "settings": {"cores": 1, "vars": variables}}),
    ]
    assert outcomes(play(*tasks)) == ["changed"] * 3
    text, _ = cluster.path.read_text(), cluster.writes.clear()
    assert (outcomes(play(*tasks)), cluster.writes, cluster.path.read_text()) == (["ok"] * 3, [], text)

    stop = ("agent", {"workspace": "acme", "name": "eve", "settings": {"power": "stopped"}})
    assert outcomes(play(stop, stop)) == ["changed", "ok"]
    config = cluster.fleet().config
    eve = config.agent("acme", "eve")
    assert (eve.power, eve.cores, eve.vars) == ("stopped", 1, variables)
    assert config.workspaces["acme"].description == AWKWARD


def test_a_persons_key_is_taken_away_and_those_who_stay_are_named(cluster, play):
    cluster.set("workspaces.labo.people", {"ada": public_key(2), "bob": public_key(3), "eve": public_key(4)})
    cluster.apply()
    asked = [{"ada": public_key(2)}, {"bob": None}, {"bob": None}, {}]
    results = play(*(("workspace", {"name": "labo", "settings": {"people": people}}) for people in asked))
    assert outcomes(results) == ["ok", "changed", "ok", "changed"]
    assert [one["other_people"] for one in results] == [["bob", "eve"], ["ada", "eve"], ["ada", "eve"], []]
    assert "leaves bob, eve out of `people`, so they can still sync labo" in results[0]["warnings"][0]
    assert not cluster.nodes["pve"].descriptions["labo"]["people"]


def test_a_disk_that_no_task_names_is_destroyed_only_with_consent(cluster, play):
    cluster.apply()
    cluster.path.write_text(cluster.path.read_text().replace("      bob: {}\n", ""))
    results = play(("fleet", {}), ("fleet", {"allow": ["destroy", "interrupt-tasks"]}))
    assert (outcomes(results), "--allow destroy" in results[0]["msg"]) == (["failed", "changed"], True)
    assert "atelier-bob" not in cluster.names()


def test_each_removal_happens_once(cluster, play):
    cluster.apply()
    removals = [
        ("agent", {"workspace": "atelier", "name": "bob", "state": "absent"}),
        ("workspace", {"name": "labo", "state": "absent"}),
        ("workspace", {"name": "labo", "state": "absent", "delete_vault": True}),
        ("fleet", {"state": "absent", "delete_vaults": ["atelier"]}),
    ]
    results = play(*(removal for removal in removals for _ in range(2)))
    assert outcomes(results) == ["changed", "ok"] * 4, results
    state = cluster.fleet().state()
    assert (cluster.vms(), state.workspaces, state.archives) == ({}, {}, [])
