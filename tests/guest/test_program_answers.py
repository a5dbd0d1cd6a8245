"""Reading the programs' output, and resuming from it. The events have the shapes that the real ones print."""

import json

import pytest

from kbguest.adapters import adapter_for
from kbguest.hermes_plugin import UNFINISHED
from kbwire.programs import ProgramSettings
from tests.support.keeper import wait_until
from tests.support.task_runs import LocalAgent, running_site

# What each prints as it starts, and then once its model has replied.
OPENINGS = {
    "claude-code": ({"type": "system", "subtype": "init", "session_id": "s1"}, {"type": "assistant"}),
    "codex": (
        {"type": "thread.started", "thread_id": "s1"},
        {"type": "item.started", "item": {"type": "command_execution"}},
    ),
    "gemini": ({"type": "init", "session_id": "s1"}, {"type": "tool_use"}),
}
API_ERROR = json.dumps({"error": {"code": 402, "message": "Over budget."}})


def lines(*events):
    return "".join(f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events)


def answer_of(name, folder, *events):
    (folder / "log").write_text(lines(*events))
    return adapter_for(ProgramSettings(name)).answer(lines(*events), folder)


@pytest.mark.parametrize("name", OPENINGS)
def test_a_session_is_known_from_the_start_and_holds_the_prompt_from_the_first_reply(tmp_path, name):
    assert answer_of(name, tmp_path, OPENINGS[name][0]) == (False, "", "s1", False)
    assert answer_of(name, tmp_path, *OPENINGS[name]) == (False, "", "s1", True)


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("gemini", {"type": "result", "status": "error", "error": {"message": "[API Error: Over budget.]"}}),
        ("gemini", {"type": "result", "status": "error", "error": {"message": f"[API Error: {API_ERROR}]"}}),
        ("codex", {"type": "turn.failed", "error": {"message": API_ERROR}}),
        ("openclaw", {"ok": False, "error": {"type": "cli_error", "message": "Over budget."}}),
        (
            "openclaw",
            {
                "payloads": [{"text": "Your API key has run out of credits.", "isError": True}],
                "meta": {"error": {"kind": "incomplete_turn", "message": f"402: {API_ERROR}"}},
            },
        ),
    ],
)
def test_an_error_is_answered_with_its_message(tmp_path, name, event):
    assert answer_of(name, tmp_path, "    at main (gemini.js:1:1)", event)[:2] == (False, "Over budget.")


def test_openclaws_error_has_the_apis_words_from_its_log(tmp_path):
    events = (
        f"[agent/embedded] run end: rawError=402: {API_ERROR}",
        {"ok": False, "error": {"message": "No."}},
    )
    assert answer_of("openclaw", tmp_path, *events).text == "No.\nOver budget."


def test_openclaw_has_stored_the_prompt_once_it_calls_its_model(tmp_path):
    (tmp_path / "session").write_text("s1")
    assert answer_of("openclaw", tmp_path) == (False, "", "s1", False)
    assert answer_of("openclaw", tmp_path, "[provider-transport-fetch] [model-fetch] start").is_stored


def test_geminis_answer_is_what_it_said_after_its_last_tool_unless_it_gave_up(tmp_path):
    first, *last = (
        {"type": "message", "role": "assistant", "content": text} for text in ("Hm.", "Do", "ne.")
    )
    events, end = (first, {"type": "tool_use"}, *last), {"type": "result", "status": "success"}
    assert answer_of("gemini", tmp_path, *events, end)[:2] == (True, "Done.")
    loop = {"type": "error", "severity": "warning", "message": "Loop detected, stopping execution"}
    assert answer_of("gemini", tmp_path, *events, loop, end)[:2] == (False, loop["message"])


def test_hermes_has_failed_at_its_turn_limit(tmp_path):
    assert answer_of("hermes", tmp_path, "session_id: s1", "Done.").succeeded
    assert not answer_of("hermes", tmp_path, "session_id: s1", UNFINISHED, "A summary.").succeeded


@pytest.mark.parametrize(
    ("printed", "option", "prompt"), [(2, True, "Go on."), (1, False, "Paint the fence.\n\nGo on.")]
)
def test_a_task_whose_worker_died_is_resumed(tmp_path, printed, option, prompt):
    (program := tmp_path / "bin/claude").parent.mkdir()
    hold = "while [ -e ~/events ]; do sleep 0.1; done"
    program.write_text(f'#!/bin/sh\necho "$@" > options; cat > prompt; cat ~/events; {hold}\n')
    program.chmod(0o755)
    with running_site(tmp_path) as site:
        agent = LocalAgent(tmp_path, site, ProgramSettings("claude-code"))
        (agent.home / "events").write_text(events := lines(*OPENINGS["claude-code"][:printed]))
        runner, log = agent.start("first", "Paint the fence."), agent.folder("first") / "log"
        wait_until(lambda: log.exists() and log.read_text() == events)
        runner.kill()
        runner.wait()
        (agent.home / "events").unlink()
        assert agent.work().wait() == 0
        agent.run("second", "Go on.", resume="first")
    assert ("--resume=s1" in (agent.home / "work/options").read_text()) == option
    assert (agent.home / "work/prompt").read_text() == prompt
