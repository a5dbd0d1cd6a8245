"""What `Fleet.tasks` and `kbfleet task` ask of a VM, with a real keeper and a VM that only takes notes."""

import json
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kbfleet.cli import task as commands
from kbfleet.errors import CommandError, KeeperError, NotFoundError, UsageError
from kbfleet.machines.ssh import Result
from kbfleet.workflows import tasks as workflow
from kbfleet.workflows.tasks import AgentTasks
from kbwire.keeper.messages import AgentTask
from kbwire.task_reports import WITHHELD
from tests.support.fleet_text import fleet_text
from tests.support.keeper import SocketShell, running_keeper


class NoteTaker:
    def __init__(self):
        self.has_program, self.is_broken, self.started = True, False, []

    def run(self, argv, *, input=b"", check=True):
        if self.is_broken and input:
            raise CommandError("The connection broke.")
        self.started += [json.loads(input)] if input else []
        return Result(int(argv[0] == "test" and not self.has_program), b"on the VM", "")


@pytest.fixture
def vm():
    return NoteTaker()


@pytest.fixture
def tasks(tmp_path, vm, monkeypatch):
    monkeypatch.setattr(workflow, "_POLL_SECONDS", 0)
    with running_keeper(tmp_path):
        yield AgentTasks(lambda _: SocketShell(), lambda _: nullcontext(SimpleNamespace(shell=vm)))


def test_a_start_that_broke_off_is_repeated_and_an_ended_task_is_not(tasks, vm):
    prompt = "Réparer $(le) " + "site " * 40 + "\nSuite."

    def run():
        return tasks.run("lab", "lab/alpha", prompt, detach=True, timeout="30m", task_id="job")

    vm.is_broken = True
    with pytest.raises(CommandError):
        run()
    vm.is_broken = False
    assert (run().outcome, vm.started[0]["prompt"], vm.started[0]["timeout"]) == ("given", prompt, 1800)
    assert tasks.cancel("lab", "job").outcome == run().outcome == "cancelled"
    assert (len(vm.started), tasks.wait("lab", "job").title[-10:]) == (1, "site site…")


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
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_records_and_starts_nothing(tasks, vm, options, cause):
    with pytest.raises(UsageError, match=cause):
        tasks.run("lab", "alpha", **{"prompt": "Go."} | options)
    assert (tasks.list("lab"), vm.started) == ([], [])


def test_a_wait_outlasts_a_stopped_keeper_and_fetches_an_answer_that_was_withheld(tasks, monkeypatch):
    tasks.run("lab", "alpha", "网" * 200, detach=True, task_id="job")
    with pytest.raises(UsageError, match="has not started"):
        tasks.run("lab", "alpha", "Go on.", resume="job")
    running = tasks.get("lab", "job")
    ended = replace(running, ended=1, answer=f"{WITHHELD} an API key.)")
    monkeypatch.setattr(tasks, "get", Mock(side_effect=[running, KeeperError("It is not running."), ended]))
    assert (running.title, tasks.wait("lab", "job").answer) == ("网" * 120 + "…", "on the VM")


def test_an_agent_with_no_program_is_given_no_task(tasks, vm):
    vm.has_program = False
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
def test_the_end_of_a_task_says_when_its_program_had_no_vault(capsys, as_json, without_vault):
    commands._show_end(AgentTask("job", "alpha", "Go.", "done", 0, without_vault=without_vault), as_json)
    assert ("could not reach the vault" in capsys.readouterr().err) == without_vault
