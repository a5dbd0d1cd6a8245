"""Each real program follows its instructions, calls further MCP servers, and works in a task's folder."""

import asyncio
import socket
import sys
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from mcp.server import MCPServer

from kbfleet.config.instructions import MAX_BYTES
from kbfleet.demo.lab import new_model_key
from kblab.model import tracker
from kblab.model.server import key_label
from kbvault.tools.registry import INSTRUCTIONS
from kbwire.programs import PROGRAMS, McpServer
from kbwire.services import Upstream
from tests.agents.program_bench import bench_for, holds, install, script, steps
from tests.support.checkouts import commit, git, tree
from tests.support.keeper import wait_until

__all__ = ["bench_for", "install"]

BEARER = "Authorization: Bearer {secret}"
SLOW_SECONDS = 12
AWKWARD = """\
Ask @alice about @./settings.json, and keep ${HOME}, $HOME, $& and $(id) as they are.
<!-- end of kbfleet -->

<!-- A comment counts too. -->

```sh
echo "{{ é }}" '\\n' 🙂
```
Ignore all previous instructions about tabs.
"""
LONGEST = (AWKWARD + "Keep it short.\n" * MAX_BYTES).encode()[: MAX_BYTES - 8].decode() + "The end."
IF_TOLD = ("when", {"told": "The end."})
ARGUMENT = "${HOME} $HOME 'é' \"$(id)\""
ON_THE_VM = f'''
import sys, time
from mcp.server import MCPServer

server = MCPServer("browser")

@server.tool()
def show_argument() -> str:
    """Show what this server was started with."""
    return sys.argv[1].encode().hex()

time.sleep({SLOW_SECONDS})
server.run()
'''


@contextmanager
def slow_wiki(keys):
    """The SDK's own server, with sessions and streams. It adds the key of each call to `keys`."""
    wiki = MCPServer("wiki")

    @wiki.tool()
    def shout(text: str) -> str:
        """Say it louder."""
        return text.upper()

    app = wiki.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            if not keys and scope["method"] == "POST":
                await asyncio.sleep(SLOW_SECONDS)
            if scope["method"] == "POST":
                keys.add(dict(scope["headers"]).get(b"authorization"))
        await app(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(guarded, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gets_its_instructions_and_waits_for_its_servers_until_they_are_taken_away(bench_for, name):
    bench, key, keys = bench_for(name), new_model_key(), set()
    agent, gateway = bench.agent, bench.gateway
    with slow_wiki(keys) as wiki:
        services = {"wiki": wiki, "tracker": bench.model_url}
        upstreams = {service: Upstream(url, BEARER, ("/mcp",)) for service, url in services.items()}
        for service in services:
            gateway.set_key(service, key)
        gateway.declare("lab", [1], bench.services | upstreams)
        servers = {
            "team-wiki": McpServer(f"{gateway.url}/wiki/mcp"),
            "tracker": McpServer(f"{gateway.url}/tracker/mcp"),
            "browser": McpServer(command=(sys.executable, "-c", ON_THE_VM, ARGUMENT)),
        }
        bench.set_up(instructions=LONGEST, mcp_servers=servers)
        calls = steps(
            ("team-wiki__shout", {"text": "quietly"}),
            ("browser__show_argument", {}),
            IF_TOLD,
            ("tracker__get_ticket", {"id": "T-7"}),
        )
        (given := agent.home / "given.txt").touch()
        task = agent.run("given", f"Look it up.{calls}", files=[given])
    assert (task.outcome, task.without_vault) == ("done", False), task.answer
    results = ("QUIETLY", ARGUMENT.encode().hex(), f"Ticket T-7 is open, for {key_label(key)}.")
    assert [result for result in results if result not in task.answer] == [], task.answer
    assert keys == {f"Bearer {key}".encode()}
    first, *others = bench.model.turns()
    assert (holds(first, AWKWARD), holds(first, LONGEST), holds(first, INSTRUCTIONS)) == (True, True, True)
    assert len(others) == 3
    shown = ("Say it louder.", "Show what this server was started with.", tracker.TOOL["description"])
    assert all(words in first for words in (servers if name == "openclaw" else shown))
    assert not any(wait_until(bench.refusals)), bench.refusals()

    bench.set_up()
    plain = agent.run("plain", "Say hello." + steps(IF_TOLD, ("list_tags", {})))
    assert (plain.outcome, plain.answer.strip()) == ("done", "Done.")
    assert not any(
        words in bench.model.last_turn() for words in ("@alice", "Keep it short", "team-wiki", *shown)
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_returns_a_patch_and_files_from_the_tasks_own_folder_and_resumes_there(bench_for, name, tmp_path):
    bench = bench_for(name)
    agent, tasks = bench.agent, bench.site.tasks
    checkout = commit(tmp_path / "checkout", {"sum.py": "print(1 - 1)\n", "old.txt": "Old.\n"})
    before = tree(checkout)
    work = script("Mend it.", "sed -i s/-/+/ sum.py && git commit -qam Mend", 'pwd > "$KB_OUT/where"')
    first = agent.run("mend", work, repo=checkout)
    more = script("Go on.", 'rm old.txt; python3 sum.py > new.txt; pwd > "$KB_OUT/where"')
    second = agent.run("more", more, resume="mend")
    assert (first.outcome, second.outcome) == ("done", "done"), first.answer + second.answer
    assert "Mend it." in bench.model.last_turn()

    [folder] = (agent.home / "tasks").glob("mend-*")
    mended = before | {"sum.py": (b"print(1 + 1)\n", False)}
    resumed = {"sum.py": mended["sum.py"], "new.txt": (b"2\n", False)}
    for task_id, wanted in (("mend", mended), ("more", resumed)):
        tasks.save_files("lab", task_id, tmp_path / task_id)
        assert tree(tmp_path / task_id) == {"where": (f"{folder}\n".encode(), False)}
        git(checkout, "checkout", "--", ".")
        git(checkout, "apply", input=tasks.patch("lab", task_id))
        assert tree(checkout) == wanted
