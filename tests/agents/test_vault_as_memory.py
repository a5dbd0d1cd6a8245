"""What each real program shows its model of the vault, and when it reminds the model of it."""

import json
import re
from pathlib import Path

import pytest

from kbguest.hook import KNOWN_ERROR
from kbguest.tasks.program import SAVE
from kbvault.clients.document import SettingsFile
from kbvault.clients.programs import PROGRAMS as CLIENTS
from kbvault.tools.registry import INSTRUCTIONS, TOOLS
from kbwire.programs import PROGRAMS
from tests.agents.program_bench import bench_for, holds, install, script, steps
from tests.support.keeper import wait_until

__all__ = ["bench_for", "install"]

RECORDS = Path(__file__).parents[2] / "build" / "first-requests"
# How the programs invite their model to keep notes, or to look for them, on the VM.
PRIVATE_MEMORY = re.compile(
    r"MEMORY\.md|memory_search|persistent,? (file-based )?memory|/memory/|/memories/|as a skill"
    r"|skill_manage|skill_workshop|session_search",
    re.IGNORECASE,
)
FIX = "fixes/leftpad.md"
NOTE = "# No leftpad\n\n    ModuleNotFoundError: No module named 'leftpad'\n\nMake one: `touch leftpad.py`.\n"
FAILING = "python3 -c 'import leftpad; print(6 * 7)'"
NEW_ERROR = 'python3 -c \'import sqlite3; sqlite3.connect("").execute("select * from invoices")\''


def first_request(bench, task_id):
    bench.model.requests.clear()
    task = bench.agent.run(task_id, "Say hello.")
    assert (task.outcome, task.without_vault) == ("done", False), task.answer
    RECORDS.mkdir(parents=True, exist_ok=True)
    # With a private memory, Codex also has a model tidy that.
    request = next(turn for turn in bench.model.turns() if "Say hello." in turn)
    (RECORDS / f"{bench.settings.program}-{task_id}.json").write_text(request)
    return request


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_first_request_has_the_vault_and_a_private_memory_only_if_that_is_set(bench_for, name):
    bench = bench_for(name)
    if name == "codex":  # which speaks of its memory only once it has one
        (bench.agent.home / ".codex/memories").mkdir()
        (bench.agent.home / ".codex/memories/memory_summary.md").write_text("v1\nThe sky is blue.\n")
    if name == "hermes":  # which says more of saving skills once it has one
        (skill := bench.agent.home / ".hermes/skills/paint/SKILL.md").parent.mkdir(parents=True)
        skill.write_text("---\nname: paint\ndescription: Paints a fence.\n---\nUse a brush.\n")
    bench.set_up(private_memory=True)
    private = first_request(bench, "private")
    bench.set_up()
    default = first_request(bench, "default")
    for request in (default, private):
        assert holds(request, INSTRUCTIONS)
        assert [tool.name for tool in TOOLS.values() if not holds(request, tool.description)] == []
        deferred = [
            tool["name"] for tool in json.loads(request).get("tools", ()) if tool.get("defer_loading")
        ]
        assert not any("kb" in name for name in deferred)
    assert [
        default[found.start() - 80 : found.end() + 80] for found in PRIVATE_MEMORY.finditer(default)
    ] == []
    assert PRIVATE_MEMORY.search(private)
    assert name != "hermes" or "Paints a fence." in default
    assert name != "codex" or "`kb search WORDS`" in default
    assert not any(wait_until(bench.refusals)), bench.refusals()


@pytest.mark.parametrize("name", [*PROGRAMS, "codex-self-hosted"])  # whose tools are then not JavaScript
def test_a_model_that_uses_the_vault_only_when_reminded_gets_to_the_fix_and_saves(bench_for, name):
    bench = bench_for(name) if name in PROGRAMS else bench_for("codex", model="qwen3-coder")
    agent, model = bench.agent, bench.model
    bench.site.write(FIX, NOTE)
    bench.set_up(reminders=("known-error", "save"))
    with agent.service():
        clean = agent.run("clean", script("Read a note.", f"cat {bench.site.root / FIX}"))
        assert (clean.outcome, "No module named" in clean.answer) == ("done", True), clean.answer
        assert not any(holds(turn, reminder) for turn in model.turns() for reminder in (KNOWN_ERROR, SAVE))

        prompt = script("Pad it.", FAILING) + steps(
            ("when", {"hears": "holds this same error"}),
            ("search_notes", {"query": "<error>"}),
            ("shell", {"command": f"{FAILING} # again"}),
            ("shell", {"command": f"touch leftpad.py; {FAILING} > padded"}),
            ("when", {"hears": "otherwise answer no"}),
            ("rate_note", {"path": "<note>", "outcome": "worked"}),
        )
        fixed = agent.run("fixed", prompt)
        assert (fixed.outcome, "touch leftpad.py" in fixed.answer) == ("done", True), fixed.answer
        assert (agent.home / "work/padded").read_text() == "42\n"
        assert model.turns()[-3].count("holds this same error") == 2  # one is the script's
        assert [path.partition("/")[0] for path in fixed.written] == ["feedback"]
        assert "feedback/" not in fixed.answer

        model.requests.clear()
        bench.set_up(reminders=("save",))
        declined = agent.run("declined", script("List the invoices.", NEW_ERROR))
        assert (declined.outcome, declined.written) == ("done", ()), declined.answer
        assert [holds(turn, SAVE) for turn in model.turns()] == [False, False, True]
    assert sum(task.tokens for task in (clean, fixed, declined)) == bench.gateway.tokens()
    assert not any(task.without_vault for task in (clean, fixed, declined))
    assert not any(wait_until(bench.refusals)), bench.refusals()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_waits_for_a_slow_server_and_its_task_tells_of_a_broken_one(bench_for, name, tmp_path):
    bench = bench_for(name)
    (server := tmp_path / "server/kb").parent.mkdir()
    client = CLIENTS[name]()
    file = SettingsFile(bench.agent.home / client.config_path().relative_to(Path.home()), client.syntax)
    server.write_text(f'#!/bin/sh\nsleep 12\nexec {file.get(*client.entry, "command")} "$@"\n')
    server.chmod(0o755)
    file.put(*client.entry, "command", value=str(server))
    file.save()
    slow = bench.agent.run("slow", "Look." + steps(("list_tags", {})))
    assert (slow.outcome, slow.without_vault, len(bench.model.turns())) == ("done", False, 2), slow.answer
    assert holds(bench.model.turns()[0], TOOLS["search_notes"].description)

    server.write_text("#!/bin/sh\nexit 1\n")
    broken = bench.agent.run("broken", "Say hello.")
    assert (broken.outcome, broken.without_vault) == ("done", True), broken.answer
