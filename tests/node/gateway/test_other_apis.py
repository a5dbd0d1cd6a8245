"""Base URLs, paths, headers and links, as ordinary APIs and Git use them."""

import asyncio
import base64
import os
import re
import socket
import subprocess
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbnode.gateway.refusal import Refusal
from kbnode.gateway.server import CALLS_PER_AGENT
from kbnode.gateway.urls import upstream_url
from kbwire.services import PRESETS, Upstream, url_variable
from tests.support.fleet_text import fleet_text, load
from tests.support.keeper import wait_until

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("api", "base", "sent", "called"),
    [
        ("openai", "", CHAT, CHAT),
        ("openai", "/api", CHAT, f"/api{CHAT}"),
        ("openai", "/openai", CHAT, f"/openai{CHAT}"),
        ("openai", "/v1", CHAT, CHAT),
        ("openai", "/v1", "/chat/completions", CHAT),
        ("openai", "/api/paas/v4", CHAT, "/api/paas/v4/chat/completions"),
        ("openai", "/v1beta/openai", CHAT, "/v1beta/openai/chat/completions"),
        ("openai", "/client/v4/accounts/a/ai", CHAT, f"/client/v4/accounts/a/ai{CHAT}"),
        (
            "openai",
            "/openai/v1",
            "/v1/responses?api-version=preview",
            "/openai/v1/responses?api-version=preview",
        ),
        ("anthropic", "/v1", "/v1/messages", "/v1/messages"),
        (
            "anthropic",
            "/v1/account/gateway/anthropic",
            "/v1/messages",
            "/v1/account/gateway/anthropic/v1/messages",
        ),
        ("gemini", "", "/v1/models/m:countTokens", "/v1/models/m:countTokens"),
        ("gemini", "/v1beta", "/v1/models/m%3AcountTokens", "/v1beta/models/m:countTokens"),
    ],
)
def test_a_base_url_is_taken_as_its_provider_prints_it(api, base, sent, called):
    service = replace(PRESETS[api], api=api, url=f"https://v1{base}")
    assert upstream_url(service, "POST", *sent.partition("?")[::2]) == f"https://v1{called}"


def test_paths_with_no_version_reach_a_server_that_has_none():
    service = replace(
        PRESETS["openai"], api="openai", url="https://m/deployments/d", paths=("/chat/completions",)
    )
    assert upstream_url(service, "POST", CHAT, "") == "https://m/deployments/d/chat/completions"


def is_open(pattern, path):
    try:
        return upstream_url(Upstream("https://h", "", (pattern,)), "GET", path, "") == f"https://h{path}"
    except Refusal:
        return False


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("/projects/acme%2Fsite/*", "/projects/acme%2fsite/issues", True),
        ("/projects/acme%2fsite/*", "/projects/acme%2Fsite/issues", True),
        ("/projects/acme%2Fsite/*", "/projects/acme/site/issues", False),
        ("/caf%C3%A9/~a@b", "/caf%c3%a9/%7Ea%40b", True),
        ("/*", "/labels/c%23", True),
        ("/*", "/labels/100%25%3F", True),
        ("/repos/*/issues", "/repos/secret%23/issues", False),
        ("/repos/*/issues", "/repos/secret%3f/issues", False),
        ("/a/%2A", "/a/b", False),
        ("/a/*", "/a/..%23", False),
    ],
)
def test_a_path_is_judged_by_what_it_means(pattern, path, expected):
    assert is_open(pattern, path) == expected


@given(
    st.lists(st.sampled_from(["/", ".", "%2e", "%2F", "%252e", "a", "%23", ";", "%5c"]), max_size=8).map(
        "".join
    )
)
def test_no_spelling_leaves_the_listed_folder(rest):
    if is_open("/open/*", f"/open/{rest}"):
        assert ".." not in re.split(r"[/\\;#]", unquote(unquote(rest)))[:1]
        assert os.path.normpath(unquote(unquote(f"/open/{rest}"))).startswith("/open")


def test_links_under_the_services_url_lead_through_the_gateway(gateway, upstream, services):
    gateway.declare("acme", [1, 3], {"forge": replace(services["forge"], url=f"{upstream.url}/base")})
    own = f"{gateway.url}/forge"
    for target, shown in {
        f"{upstream.url}/base/api/issues?page=2&q=a%2Fb": f"{own}/api/issues?page=2&q=a%2Fb",
        "/base/api/new%2Fname": f"{own}/api/new%2Fname",
        "?page=3": f"{own}/api/issues?page=3",
        "/basement": f"{upstream.url}/basement",
        "https://cdn.example.org/base/x": "https://cdn.example.org/base/x",
    }.items():
        headers = {"Location": target, "Link": f'<{target}>; rel="next", <{target}>; rel="last"'}
        upstream.answer = lambda call, headers=headers: call.reply(b"", 302, headers)
        status, _, got = gateway.call("GET", "/forge/api/issues?page=1")
        assert (status, got["Location"]) == (302, shown)
        assert got["Link"] == f'<{shown}>; rel="next", <{shown}>; rel="last"'
    assert upstream.seen.qsize() == 5


def test_the_headers_that_apis_need_pass_and_those_that_change_the_caller_do_not(gateway, upstream, services):
    own = {"pass_headers": ("x-tenant",), "set_headers": {"anthropic-workspace-id": "ours"}}
    gateway.declare(
        "acme", [1, 3], {name: replace(services[name], **own) for name in ("forge", "own-openai")}
    )
    needed = [
        "Mcp-Session-Id",
        "MCP-Protocol-Version",
        "Last-Event-ID",
        "Notion-Version",
        "Idempotency-Key",
        "Prefer",
    ]
    others = ["Sudo", "X-HTTP-Method-Override", "X-Original-URL", "X-Forwarded-For", "X-Codex-Exclude"]
    codex = "x-openai-internal-codex-responses-lite"
    sent = dict.fromkeys([*needed, *others, codex, "X-Tenant", "Anthropic-Workspace-Id"], "theirs")
    upstream.answer = lambda call: call.reply(
        {}, headers={"Mcp-Session-Id": "s", "X-Tenant": "t", "X-Other": "o"}
    )
    for path, passed in (("/forge/api/mcp", needed), (f"/own-openai{CHAT}", [codex])):
        got, headers = gateway.call("POST", path, {}, sent)[2], upstream.seen.get().headers
        assert [name for name in sent if headers[name] == "theirs"] == [*passed, "X-Tenant"]
        assert headers["anthropic-workspace-id"] == "ours"
        assert (got["Mcp-Session-Id"], got["X-Tenant"], got["X-Other"]) == ("s", "t", None)


def test_a_silent_stream_ends_when_its_guest_hangs_up(gateway, upstream):
    """An MCP client holds one open for each session."""
    upstream.answer = lambda call: (call.stream({}), call.rfile.read())
    for _ in range(CALLS_PER_AGENT):
        with closing(gateway.send("GET", "/forge/api/mcp")) as connection, connection.getresponse() as answer:
            assert answer.readline() == b"data: {}\n"
    upstream.answer = lambda call: call.reply({})
    wait_until(lambda: gateway.call("GET", "/forge/api/x")[0] == 200)


def test_a_client_that_waits_for_leave_to_send_its_body_gets_it(gateway, upstream):
    headers = {"Expect": "100-continue", "Content-Length": "2", "Content-MD5": "sum"}
    with closing(gateway.send("POST", "/forge/api/x", None, headers)) as connection:
        assert connection.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.send(b"{}")
        assert connection.getresponse().status == 200
    sent = upstream.seen.get_nowait()
    assert (sent.body, sent.headers["Content-MD5"]) == (b"{}", "sum")


def test_a_control_character_in_an_answers_header_is_dropped(gateway, upstream):
    upstream.answer = lambda call: call.reply({}, headers={"ETag": "a\x01b"})
    status, _, headers = gateway.call("GET", "/forge/api/x")
    assert (status, headers["ETag"]) == (200, "ab")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_mcp_client_calls_a_tool(gateway, mode):
    import uvicorn
    from mcp import Client
    from mcp.server import MCPServer

    tools = MCPServer("tools")

    @tools.tool()
    def shout(text: str) -> str:
        return text.upper()

    async def ask():
        async with Client(f"{gateway.url}/tools/mcp", mode=mode) as client:
            return (await client.call_tool("shout", {"text": "é"})).content[0].text

    server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        gateway.declare("acme", [1], {"tools": Upstream(url, "", ("/mcp",))})
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            assert asyncio.run(ask()) == "É"
        finally:
            server.should_exit = True
            thread.join()


def git_server(root):
    """Git's own HTTP server behind a password, where the repository `old` was renamed to `site`."""

    def answer(call):
        path, _, query = call.path.partition("?")
        if call.headers["Authorization"] != f"Basic {base64.b64encode(b'deploy:tok-0123456789').decode()}":
            return call.reply(b"", 401)
        if path.startswith("/acme/old"):
            return call.reply(b"", 301, {"Location": call.server.url + call.path.replace("/old", "/site")})
        cgi = {"GIT_PROJECT_ROOT": str(root), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "deploy"}
        cgi |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": call.command}
        cgi |= {"CONTENT_TYPE": call.headers["Content-Type"] or "", "PATH": os.environ["PATH"]}
        cgi |= {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in call.headers.items()}
        output = subprocess.run(["git", "http-backend"], input=call.body, env=cgi, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        return call.reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    return answer


def test_the_manuals_recipe_clones_and_pushes(gateway, upstream, tmp_path):
    section = Path("docs/gateway.md").read_text().partition("### Git\n")[2]
    settings, _, on_a_vm = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:3]
    config = load(fleet_text(settings.replace("https://git.example.org", upstream.url)))
    gateway.set_key("git", "deploy:tok-0123456789")
    gateway.declare("acme", [1, 3], {"git": config.upstream("git")})
    upstream.answer = git_server(tmp_path / "forge")
    author = {
        f"GIT_{role}_{part}": "a@example.org"
        for role in ("AUTHOR", "COMMITTER")
        for part in ("NAME", "EMAIL")
    }
    environment = {"PATH": os.environ["PATH"], url_variable("git"): f"{gateway.url}/git", **author}

    def shell(script):
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    shell("git init --bare --initial-branch=fix forge/acme/site.git")
    clone, push = on_a_vm.splitlines()
    shell(f"{clone}; (cd site; head -c 5000000 /dev/urandom > big; git add big; git commit -m big); {push}")
    assert shell(clone.replace("site.git", "old.git") + "; cmp old/big site/big; ls old") == "big\n"
