"""The hook for known errors with the real service, and the request to save with the real runner."""

import json
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from kbguest.hook import KNOWN_ERROR, failed_output
from kbguest.tasks.program import SAVE
from kbvault.errors import Unavailable
from kbvault.index.indexer import ENDLESS
from kbvault.search.indexed_vault import IndexedVault
from kbvault.server import wire
from kbvault.server.service import serve_socket
from kbvault.store.locations import Locations
from kbwire.keeper.messages import GetUsage
from kbwire.programs import ProgramSettings
from tests.support.gateway import serving
from tests.support.keeper import ask, wait_until
from tests.support.task_runs import LocalAgent, running_site

KNOWN = "ModuleNotFoundError: No module named 'distutils'"
ALIKE = "ModuleNotFoundError: No module named 'cgi'"
NEW = "sqlite3.OperationalError: database is locked"
# It does its prompt as a shell script, or ~/on-save when it is asked to save.
STAND_IN = """#!/bin/bash
prompt=$(cat); echo "$*" >> ~/runs
fail() { printf '{"hook_event_name": "PostToolUseFailure", "session_id": "%s", "error": "%s"}' $KB_TASK "$1" |
    kb program remind
    # The service notes a new error after the hook has returned. A real program takes far longer to end.
    while [[ $1 == sqlite3* && ! -e ~/.cache/kbvault/task/new-error ]]; do sleep 0.05; done; }
echo '{"type": "assistant"}'
if [[ $prompt == *"answer no"* ]]; then answer=no; . ~/on-save; else answer=first; eval "$prompt"; fi >&2
echo '{"type": "result", "is_error": false, "result": "'$answer'", "session_id": "s1"}'
"""
CONNECT = "kb serve < ~/handshake; "
HANDSHAKE = (
    '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", '
    '"capabilities": {}, "clientInfo": {"name": "x", "version": "1"}}}\n'
    '{"jsonrpc": "2.0", "method": "notifications/initialized"}\n'
    '{"jsonrpc": "2.0", "id": 2, "method": "tools/list"}\n'
)


@pytest.fixture
def site(tmp_path, request):
    changes = getattr(request, "param", {})
    with running_site(tmp_path, changes) as running:
        running.write("fixes/distutils.md", f"# No distutils\n\n    {KNOWN}\n\nInstall setuptools.\n")
        yield running


@pytest.fixture
def agent(tmp_path, site):
    (program := tmp_path / "bin/claude").parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)
    agent = LocalAgent(tmp_path, site, ProgramSettings("claude-code", reminders=("save",)))
    (agent.home / "handshake").write_text(HANDSHAKE)
    (agent.home / "on-save").touch()
    with agent.service() as agent.process:
        yield agent


def hear(agent, output, session="one", options=(), **environment):
    event = {"hook_event_name": "PostToolUseFailure", "session_id": session, "error": output}
    ran = subprocess.run(
        [sys.executable, "-m", "kbguest", "program", "remind", *options],
        input=output if isinstance(output, bytes) else json.dumps(event).encode(),
        env=agent.environment | environment,
        capture_output=True,
    )
    assert (ran.returncode, ran.stderr) == (0, b"")
    return ran.stdout and json.loads(ran.stdout)["hookSpecificOutput"]["additionalContext"]


def recorded(count):
    def enough():
        found = [record for record in ask(GetUsage(0)).uses if record.event != "heartbeat"]
        return len(found) >= count and found

    return wait_until(enough)


def test_only_the_same_error_draws_a_reminder_once_in_a_session_and_each_is_recorded(agent, site):
    assert not any(hear(agent, output) for output in (ALIKE, NEW, "3 files differ", ""))
    assert hear(agent, f"Exit code 1\n\x1b[31m{KNOWN}\x1b[0m\r\n") == KNOWN_ERROR
    assert not hear(agent, KNOWN)
    assert not hear(agent, KNOWN, "two", ["--quiet"])
    site.write("issues/locked.md", f"# Locked\n\n    {NEW}\n")
    assert wait_until(lambda: hear(agent, NEW)) == KNOWN_ERROR
    records = recorded(4)
    assert {record.event for record in records} == {"error"}
    assert sorted(record.match for record in records) == ["none", "same", "same", "similar"]
    assert len({record.signature for record in records}) == 3


@pytest.mark.parametrize("site", [{"settings": {"record_queries": False}}], indirect=True)
def test_an_error_is_not_quoted_where_queries_are_not_recorded(agent):
    hear(agent, NEW)
    assert [(record.match, record.signature) for record in recorded(1)] == [("none", "")]


def test_no_output_and_no_state_of_the_service_fails_a_command(agent):
    noise = random.Random(1).randbytes(300_000)
    assert hear(agent, "Compiling.\n" * 200_000 + KNOWN) == KNOWN_ERROR
    assert hear(agent, noise.decode(errors="surrogateescape") + f"\n{KNOWN}\n", "two") == KNOWN_ERROR
    assert not any(hear(agent, junk) for junk in (noise, b"", b"[]", b"[" * 100_000, b"x" * (9 << 20)))
    assert not hear(agent, KNOWN, "three", KB_SETTINGS="/no/such/file")
    agent.process.send_signal(signal.SIGSTOP)
    assert not hear(agent, KNOWN, "four", KB_REMINDER_MS="")
    agent.process.send_signal(signal.SIGCONT)
    assert hear(agent, KNOWN, "four") == KNOWN_ERROR, "it has not heard it yet"
    agent.process.kill()
    assert not hear(agent, KNOWN, "five")


def test_the_index_answers_while_the_vault_is_gone(agent, site):
    assert hear(agent, KNOWN) == KNOWN_ERROR
    away = site.root.rename(site.root.with_name("away"))
    try:
        assert hear(agent, KNOWN, "two") == KNOWN_ERROR
    finally:
        away.rename(site.root)


def test_the_index_answers_while_the_mount_hangs(site, tmp_path, monkeypatch):
    config, released = Locations(str(site.root), str(tmp_path / "cache")), threading.Event()
    with closing(IndexedVault(config)) as earlier:
        earlier.refresh(ENDLESS)

    def hang(*_):
        released.wait()
        raise Unavailable("The vault is not answering.")

    monkeypatch.setattr(IndexedVault, "_mount", hang)
    ours, theirs = socket.socketpair()
    with ours, ThreadPoolExecutor() as threads:
        served = threads.submit(serve_socket, config, theirs)
        try:
            ours.settimeout(20)
            ours.sendall(wire.error_check(config.vault, "one", KNOWN))
            ours.shutdown(socket.SHUT_WR)
            assert ours.recv(100) == wire.KNOWN
        finally:
            released.set()
        served.result()


@pytest.mark.parametrize(
    ("said", "output"),
    [
        ("Output: no\nExit Code: 2\nProcess Group PGID: 7", "no"),
        ("<untrusted_context>\nOutput: no\nExit Code: 2\nProcess Group PGID: 7\n</untrusted_context>", "no"),
        ("Output: no\nProcess Group PGID: 7", ""),
        ("Output: no\nExit Code: 2\nsays the note\nProcess Group PGID: 7", ""),
    ],
)
def test_geminis_status_is_read_from_the_end_of_its_result(said, output):
    assert failed_output({"hook_event_name": "AfterTool", "tool_response": {"llmContent": said}}) == output


@pytest.mark.parametrize(("call", "output"), [("fine", ""), ("broken", KNOWN), ("unlisted", KNOWN)])
def test_codexs_status_is_read_from_its_sessions_file(tmp_path, call, output):
    items = (
        {"id": name, "aggregated_output": ',"exit_code":9', "exit_code": status}
        for name, status in (("fine", 0), ("broken", 1), ("later", 0))
    )
    (file := tmp_path / "rollout").write_text("\n".join(json.dumps(one, separators=",:") for one in items))
    event = {"hook_event_name": "PostToolUse", "tool_use_id": call, "transcript_path": str(file)}
    assert failed_output(event | {"tool_response": KNOWN}) == output


@pytest.mark.parametrize(
    ("work", "is_asked"),
    [
        ("kb search setuptools tips", False),
        (f'fail "{KNOWN}"', False),
        (f'fail "{NEW}"', True),
        (f'kb search "{ALIKE}"', True),
        (f'kb search "{KNOWN}"', True),
        ("kb read fixes/distutils.md", True),
        ("kb read fixes/distutils.md; kb rate fixes/distutils.md worked", False),
        (f'fail "{NEW}"; echo Wait. | kb write fixes/locked.md', False),
        (f'fail "{NEW}"; echo Wait. > $KB_VAULT/fixes/locked.md', False),
    ],
)
def test_a_task_is_asked_to_save_only_what_it_learnt_and_left_unsaved(agent, work, is_asked):
    task = agent.run("job", CONNECT + work)
    assert (task.outcome, task.answer, task.without_vault) == ("done", "first", False)
    runs = (agent.home / "runs").read_text().splitlines()
    assert ["--resume=s1" in run for run in runs] == [False, *[True] * is_asked]


def test_the_turn_that_saves_leaves_its_notes_and_cannot_fail_the_task(agent):
    (agent.home / "on-save").write_text("echo Wait. | kb write fixes/locked.md; exit 1")
    task = agent.run("job", f'{CONNECT}fail "{NEW}"')
    assert (task.outcome, task.answer, task.written) == ("done", "first", ("fixes/locked.md",))
    assert (agent.folder("job") / "reminder").read_text() == SAVE

    (agent.home / "on-save").write_text("touch ~/asked; sleep 600")
    runner = agent.start("endless", f'{CONNECT}fail "{NEW}"')
    wait_until((agent.home / "asked").exists, 60)
    task = agent.site.tasks.cancel("lab", "endless")
    assert (runner.wait(), task.outcome, task.answer) == (0, "done", "first")

    agent.declare(ProgramSettings("claude-code"))
    agent.run("default", f'{CONNECT}fail "{NEW}"')
    assert not (agent.folder("default") / "reminder").exists()


def test_the_turn_that_saves_is_stopped_at_its_cap(agent):
    def spend(tokens):
        return f"""echo '{{"task_tokens": {tokens}}}' > ~/next; mv ~/next ~/usage; """

    (agent.home / "usage").write_text('{"task_tokens": 0}')
    (agent.home / "on-save").write_text(f"{spend(100_900)}sleep 2; {spend(101_100)}sleep 600")
    files = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=agent.home))
    with serving(files):
        gateway = f"http://127.0.0.1:{files.server_port}/usage"
        agent.declare(ProgramSettings("claude-code", gateway=gateway, reminders=("save",)))
        task = agent.run("job", f'{CONNECT}{spend(500)}fail "{NEW}"')
    assert (task.outcome, task.answer, "101100" in (agent.home / "usage").read_text()) == (
        "done",
        "first",
        True,
    )


def test_a_task_whose_program_did_not_reach_the_vault_says_so(agent, site):
    assert not agent.run("with", f"{CONNECT}echo No. | kb write _workspace/forbidden.md").without_vault
    assert agent.run("unmounted", f"{CONNECT}KB_VAULT=/no/vault kb search x").without_vault
    task = agent.run("without", "kb probe")
    assert (task.outcome, task.answer, task.without_vault) == ("done", "first", True)
    assert (site.root / "_workspace/task-history.md").read_text().count("- Vault: not reached") == 2
