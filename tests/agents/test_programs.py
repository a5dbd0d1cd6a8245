"""Each real program, as packed for a VM, does tasks through the real worker, adapter and gateway."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from kbfleet.demo.prompts import FIND_THE_FIX, FIX, MEET_THE_ERROR
from kbvault.clients.document import SettingsFile
from kbwire.programs import PROGRAMS
from tests.agents.program_bench import bench_for, install, script
from tests.support.keeper import wait_until

__all__ = ["bench_for", "install"]

SELF_HOSTED = "qwen3-coder"
PATIENCE = 600
# The file, its syntax, and the setting in it.
TURN_LIMITS = {
    "claude-code": (".claude/settings.json", "JSON", ("env", "CLAUDE_CODE_MAX_TURNS"), "2"),
    "gemini": (".gemini/settings.json", "JSONC", ("model", "maxSessionTurns"), 2),
    "hermes": (".hermes/config.yaml", "YAML", ("agent", "max_turns"), 2),
}


def kill_with_descendants(pid):
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        children = [file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")]
        os.kill(pid, signal.SIGKILL)
        for child in " ".join(children).split():
            kill_with_descendants(int(child))


@pytest.mark.parametrize(("name", "api"), [(name, api) for name in PROGRAMS for api in PROGRAMS[name].apis])
def test_it_writes_a_fix_then_finds_and_rates_it_and_fails_on_an_api_error(bench_for, name, api):
    bench = bench_for(name, api)
    agent, gateway = bench.agent, bench.gateway
    first = agent.run("first", MEET_THE_ERROR)
    assert (first.outcome, first.written, first.answer[:5]) == ("done", (FIX,), "Done."), first.answer
    assert "UnicodeEncodeError: 'ascii' codec" in (bench.site.root / FIX).read_text()
    assert first.tokens == gateway.tokens() > 1000

    second = agent.run("second", FIND_THE_FIX)
    assert (second.outcome, second.read) == ("done", (FIX,)), second.answer
    assert [path.partition("/")[0] for path in second.written] == ["feedback"]
    assert (agent.home / "work/report.csv").read_text() == "é"

    # With no script of its own, the model quotes the results that the conversation still holds.
    resumed = agent.run("resumed", "Say it again.", resume="first")
    assert (resumed.outcome, "UnicodeEncodeError" in resumed.answer) == ("done", True), resumed.answer
    assert bench.model.last_turn().count("Export the report") == 1
    assert not any(wait_until(bench.refusals)), bench.refusals()

    # Its first call spends the budget, and the one after the command is refused.
    before = gateway.tokens()
    refused = agent.run("refused", script("Say hello.", "echo hello"), budget=1)
    assert (refused.outcome, refused.tokens) == ("failed", gateway.tokens() - before), refused.answer
    assert "budget" in refused.answer
    assert len(refused.answer.splitlines()) < 4, refused.answer


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_conversation_outlives_a_crash_an_api_error_and_a_cancel(bench_for, name):
    bench = bench_for(name)
    agent = bench.agent

    def start_and_hold(task_id, **options):
        # Claude Code stores its turns in batches, so a kill at once would lose the first command's output.
        hold = f"sleep 2; touch {task_id}; while [ -e {task_id} ]; do sleep 1; done"
        commands = f"echo {task_id}-$((6 * 7))", hold
        worker = agent.start(task_id, script("Hold on.\n>> fail 200", *commands), **options)
        wait_until((agent.home / "work" / task_id).exists, PATIENCE)
        return worker

    worker = start_and_hold("crashed")
    kill_with_descendants(worker.pid)
    worker.wait()
    (agent.home / "work/crashed").unlink()
    assert (agent.work().wait(), agent.ended("crashed").outcome) == (0, "interrupted")
    failed = agent.run("failed", "Mind the gap.\n>> fail 400", resume="crashed")
    assert failed.outcome == "failed", failed.answer
    assert failed.answer.splitlines()[-1].endswith("Scripted failure 400.")

    worker = start_and_hold("cancelled", resume="failed")
    bench.site.tasks.cancel("lab", "cancelled")
    assert (worker.wait(), agent.ended("cancelled").outcome) == (0, "cancelled")
    (agent.home / "work/cancelled").unlink()
    last = agent.run("last", "Go on.\n>> slow 0", resume="cancelled")
    assert last.outcome == "done", last.answer
    assert all(f"{task_id}-42" in bench.model.last_turn() for task_id in ("crashed", "cancelled"))
    assert [
        (agent.folder(task_id) / "prompt").read_text().count("Hold on.") for task_id in ("failed", "last")
    ] == [0, 0]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_task_that_ended_before_any_reply_is_resumed_with_its_prompt(bench_for, name):
    bench = bench_for(name)
    assert bench.agent.run("brief", "Paint the fence.\n>> slow 60", timeout=1).outcome == "timed out"
    assert bench.agent.run("failed", "In green.\n>> fail 400", resume="brief").outcome == "failed"
    last = bench.agent.run("last", "Go on.\n>> slow 0\n>> fail 200", resume="failed")
    assert last.outcome == "done", last.answer
    assert all(words in bench.model.last_turn() for words in ("Paint the fence.", "In green."))


@pytest.mark.parametrize("name", TURN_LIMITS)
def test_a_program_that_stops_at_the_operators_turn_limit_has_failed(bench_for, name):
    bench = bench_for(name)
    path, syntax, keys, value = TURN_LIMITS[name]
    file = SettingsFile(bench.agent.home / path, syntax)
    file.put(*keys, value=value)
    file.save()
    bench.set_up()
    task = bench.agent.run("long", script("Count.", *(f"touch {number}" for number in range(6))))
    assert (task.outcome, "turns" in task.answer) == ("failed", True), task.answer
    assert [(bench.agent.home / "work" / number).exists() for number in "05"] == [True, False]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_self_hosted_model_is_asked_within_its_sizes(bench_for, name):
    api = "openai" if "openai" in PROGRAMS[name].apis else None
    bench = bench_for(name, api, model=SELF_HOSTED, context_tokens=70_000, output_tokens=7777)
    home = bench.agent.home
    if name == "openclaw":  # with instructions in its own folder, which must not keep it from ~/work
        (home / ".openclaw/workspace").mkdir()
        (home / ".openclaw/workspace/AGENTS.md").write_text("Mind the gap.")
        bench.set_up()
    task = bench.agent.run("first", MEET_THE_ERROR)
    assert (task.outcome, task.written) == ("done", (FIX,)), task.answer
    assert (home / "work/report.csv").exists()
    request, log = bench.model.last_turn(), (bench.agent.folder("first") / "log").read_text()
    if name == "codex":  # which asks for no output size, and keeps back 5% of the context
        assert '"model_context_window":66500' in next(home.glob(".codex/sessions/**/*.jsonl")).read_text()
    else:
        assert 'okens": 7777' in request
    if name == "claude-code":
        assert '"contextWindow":70000' in log
    if name == "openclaw":
        assert ('"contextTokens": 70000' in log, "Mind the gap." in request) == (True, True)
    if name in ("hermes", "openclaw"):
        assert "messages" in json.loads(request), "a self-hosted server gets chat completions"
    assert not any(wait_until(bench.refusals)), bench.refusals()
