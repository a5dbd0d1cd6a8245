"""What `Fleet.tasks` and `kbfleet task` take, and what they print."""

import json
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from kbfleet.cli import task as commands
from kbfleet.errors import NotFoundError, SshError, UsageError
from kbfleet.tasks import AgentTasks
from tests.support.checkouts import commit, git
from tests.support.fleet_text import fleet_text
from tests.support.keeper import small_fleet


@pytest.fixture
def kbfleet(tasks, monkeypatch):
    def run(*arguments, input=None):
        return CliRunner().invoke(commands.app, list(map(str, arguments)), input, catch_exceptions=False)

    run.opened = []
    fleet = nullcontext(SimpleNamespace(tasks=tasks))
    monkeypatch.setattr(commands, "open_fleet", lambda file: run.opened.append(file) or fleet)
    return run


def test_a_repository_goes_in_and_a_patch_comes_out(kbfleet, agent, tmp_path, monkeypatch):
    monkeypatch.chdir(checkout := commit(tmp_path / "checkout", {"a.txt": b"caf\xe9\r\n"}))
    worker = agent.work()
    ran = kbfleet(
        "run", "lab", "--repo", ".", "--id", "fix-1", r"printf ' \351\r\n' | tee -a a.txt $KB_OUT/b"
    )
    assert (worker.wait(), ran.exit_code, ran.stdout_bytes) == (0, 0, b" \xe9\r\n")
    git(
        checkout, "apply", "--whitespace=nowarn", input=kbfleet("get", "lab", "fix-1", "--patch").stdout_bytes
    )
    assert (checkout / "a.txt").read_bytes() == b"caf\xe9\r\n \xe9\r\n"
    assert kbfleet("logs", "lab", "fix-1").stdout_bytes == ran.stdout_bytes
    record = json.loads(kbfleet("get", "lab", "fix-1", "--out", tmp_path / "out", "--json").stdout)
    assert (record["outcome"], record["files"]) == ("done", ["b"])
    assert "Outcome: done\nAgent:   alpha\n" in kbfleet("get", "lab", "fix-1").stdout
    states = [json.loads(line)["state"] for line in kbfleet("events").stdout.splitlines()]
    assert states == ["queued", "running", "done"]


def test_a_fleet_file_after_file_is_opened_and_not_sent(kbfleet, node, tmp_path):
    (tmp_path / "other.yml").write_text(fleet_text(), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "compose.yml").write_text("image: x\nnodes: 3\n")
    files = ("--file", tmp_path / "compose.yml", "--file", tmp_path / "other.yml")
    kbfleet("run", "lab", "beta", "-", *files, "--detach", input="Go.")
    with pytest.raises(UsageError, match="is a fleet file"):
        kbfleet("run", "lab", "Go.", *files, "-f", "fleet.yml")
    sent = node.call("GET", f"/tasks/{node.take(2)['key']}/files", host=2)[1]
    assert (kbfleet.opened, b"nodes: 3" in sent, b"proxmox" in sent) == (
        [tmp_path / "other.yml"],
        True,
        False,
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": " \n"}, "empty"),
        ({"prompt": "é" * 50_001}, "limit of 100,000 bytes"),
        ({"prompt": "a\0b"}, "not text"),
        ({"timeout": "30"}, "Write 90s"),
        ({"timeout": "8d"}, "up to 7d"),
        ({"task_id": "a b"}, "cannot be a task id"),
        ({"task_id": ""}, "cannot be a task id"),
        ({"resume": "unknown"}, "has no task"),
        ({"budget": 0}, "cannot be a budget"),
        ({"agent": "gamma"}, "no agent 'gamma' with a program. These have one: alpha, beta"),
        ({"prompt": None}, "alpha is an agent, and there is no prompt"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_queues_nothing(tasks, options, cause):
    with pytest.raises(UsageError, match=cause):
        tasks.run("lab", **{"agent": "alpha", "prompt": "Go."} | options)
    assert tasks.list("lab") == []


def test_only_a_task_that_has_begun_is_resumed_and_only_by_its_agent(node, queue):
    assert queue("job", prompt="网" * 200).title == "网" * 120 + "…"
    with pytest.raises(UsageError, match="has not started"):
        queue("next", resume="job")
    node.take(2)
    with pytest.raises(UsageError, match="another agent's"):
        queue("next", "alpha", resume="job")
    assert queue("next", resume="job").agent == "beta"


def test_a_workspace_with_no_program_is_given_no_task(node, tasks):
    (node.places.descriptions / "lab.json").unlink()
    with pytest.raises(UsageError, match="Set its `program`"):
        tasks.run("lab", "alpha", "Go.", task_id="job")
    with pytest.raises(NotFoundError):
        tasks.get("lab", "job")


@pytest.mark.parametrize(
    ("arguments", "typed", "cause"),
    [
        (["secret", "set", "openai", "not-a-real-key"], b"", "never an argument"),
        (["secret", "set", "openai"], "not-a-real-key".encode("utf-16"), "not text in UTF-8"),
        (["task", "run", "lab", "alpha", "-"], "Réparer".encode("cp1252"), "not text in UTF-8"),
    ],
)
def test_input_that_cannot_be_used_is_named_and_not_repeated(tmp_path, arguments, typed, cause):
    (tmp_path / "fleet.yml").write_text(fleet_text())
    done = subprocess.run(
        [sys.executable, "-m", "kbfleet", *arguments], input=typed, cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, cause in done.stderr.decode(), b"real-key" in done.stderr) == (2, True, False)


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("without_vault", [False, True])
def test_the_end_of_a_task_says_when_its_program_had_no_vault(kbfleet, node, queue, as_json, without_vault):
    queue("job")
    node.call(
        "POST", f"/tasks/{node.take()['key']}/end", {"outcome": "failed", "without_vault": without_vault}
    )
    done = kbfleet("wait", "lab", "job", *["--json"] * as_json)
    assert (done.exit_code, "could not reach the vault" in done.stderr) == (1, without_vault)


def test_a_node_that_is_down_concerns_only_its_own_workspaces(site, node):
    def down(*_, **__):
        raise SshError("No SSH to b.")

    (node.places.descriptions / "lab.json").unlink()
    shells = {"a": site.shell, "b": SimpleNamespace(run=down, stream=down)}
    config = small_fleet().model_copy(update={"nodes": dict.fromkeys(shells)})
    machines = SimpleNamespace(node=lambda name: SimpleNamespace(shell=shells[name]))
    tasks = AgentTasks(lambda: config, lambda: machines, lambda _: site.shell, None)
    tasks.start("lab", "alpha", "By hand", task_id="manual")
    assert [task.id for task in tasks.list("lab")] == ["manual"]


def test_a_pause_waits_for_the_running_task_and_holds_the_next_back(kbfleet, node, queue, monkeypatch):
    queue("first")
    queue("second")
    order = node.take()
    monkeypatch.setattr(commands, "time", SimpleNamespace(sleep=lambda _: node.finish(order)))
    assert "Waiting for first." in kbfleet("pause", "lab").stderr
    assert (node.take(), kbfleet("pause", "lab", "--for", "0s").exit_code, node.take()["id"]) == (
        None,
        0,
        "second",
    )
