"""What `kbfleet demo --program claude-code --program codex` leaves behind."""

import os
from collections import Counter
from pathlib import Path

import pytest

from kbfleet.config.edit import set_value
from kbfleet.demo.lab import new_model_key
from kbfleet.demo.prompts import FIX
from kblab.model.server import key_label
from kblab.vms import addresses
from tests.agents.program_bench import steps
from tests.support.checkouts import commit, git, tree
from tests.support.live import connect, fleet

__all__ = ["connect", "fleet"]

RULE = "Say in NEWS what you have mended."


def test_claude_code_wrote_the_fix_and_codex_found_and_rated_it(fleet, connect):
    *_, second, first = fleet.tasks.list("atelier")
    assert (first.agent, first.outcome, first.written) == ("alice", "done", (FIX,))
    assert (second.agent, second.outcome, second.read) == ("bob", "done", (FIX,))
    assert f"Same error.\nBest fix, {FIX}" in second.answer
    assert "exported" in second.answer.splitlines()
    note = connect("atelier/alice").call("read_note", path=FIX).text
    assert "UnicodeEncodeError: 'ascii' codec" in note
    assert "worked" in note
    assert '"claude_code_version"' in "".join(fleet.tasks.logs("atelier", first.id))
    assert '"thread.started"' in "".join(fleet.tasks.logs("atelier", second.id))


def test_the_gateway_counted_each_tasks_tokens_and_refused_nothing_that_was_needed(fleet):
    counted, of_tasks = Counter(), Counter()
    for day in fleet.usage():
        counted[day.agent] += day.tokens
    for task in fleet.tasks.list("atelier"):
        of_tasks[f"atelier/{task.agent}"] += task.tokens
    assert counted == of_tasks
    assert min(counted.values()) > 1000


def test_a_vm_with_no_egress_has_its_program_and_its_packages(fleet, connect):
    for key, command in (("atelier/alice", "claude"), ("atelier/bob", "codex")):
        machine = connect(key)
        assert not machine.guest.reaches(addresses.WEB, 443)
        assert machine.succeeds(f"command -v {command} && jq --version", agent=True)
    assert fleet.plan(deep=True).steps == ()


@pytest.mark.parametrize("agent", ["alice", "bob"])
def test_a_command_that_fails_with_a_known_error_draws_a_reminder(fleet, agent):
    failing = {"command": """python3 -c "open('/dev/null', 'w', encoding='ascii').write(chr(233))" 2>&1"""}
    calls = steps(
        ("shell", failing),
        ("shell", failing),  # the hook may give up on a VM that is emulated and still cold
        ("when", {"hears": "holds this same error"}),
        ("search_notes", {"query": "<error>"}),
    )
    task = fleet.tasks.run("atelier", agent, f"Export it.{calls}")
    assert (task.outcome, task.without_vault, FIX in task.answer) == ("done", False, True), task.answer


@pytest.fixture(scope="module")
def tracker_key(fleet):
    """Give both agents instructions and the lab's tracker, and take them away afterwards."""
    file, key = Path(os.environ["KBFLEET_FILE"]), new_model_key()
    text = before = file.read_text()
    model = fleet.config.services["anthropic"]
    service = {"url": model.url, "ca_file": model.ca_file, "header": "x-api-key: {secret}", "paths": ["/mcp"]}
    workspace = ("workspaces", "atelier")
    for keys, value in (
        (("services", "tracker"), service),
        ((*workspace, "services"), [*fleet.config.workspaces["atelier"].services, "tracker"]),
        ((*workspace, "defaults", "instructions"), RULE),
        ((*workspace, "defaults", "mcp_servers"), {"tracker": {"service": "tracker", "path": "/mcp"}}),
    ):
        text = set_value(text, keys, value)
    file.write_text(text)
    fleet.set_secret("tracker", key)
    fleet.apply()
    yield key
    file.write_text(before)
    fleet.apply()


@pytest.mark.parametrize("agent", ["alice", "bob"])
def test_it_follows_its_instructions_calls_the_tracker_and_returns_a_patch(
    fleet, tracker_key, agent, tmp_path
):
    checkout = commit(tmp_path, {"sum.py": "print(1 - 1)\n"})
    prompt = "Mend it." + steps(
        ("tracker__get_ticket", {"id": "T-7"}),
        ("shell", {"command": "sed -i s/-/+/ sum.py"}),
        ("when", {"told": RULE}),
        ("shell", {"command": "echo Mended. > NEWS"}),
    )
    task = fleet.tasks.run("atelier", agent, prompt, repo=checkout)
    assert (task.outcome, task.without_vault) == ("done", False), task.answer
    assert f"Ticket T-7 is open, for {key_label(tracker_key)}." in task.answer
    git(checkout, "apply", input=fleet.tasks.patch("atelier", task.id))
    assert tree(checkout) == {"sum.py": (b"print(1 + 1)\n", False), "NEWS": (b"Mended.\n", False)}
