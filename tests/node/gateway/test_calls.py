"""The gateway as a process, between agents and upstreams on loopback."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import IncompleteRead

import pytest

from kblab.api import NodeSpec
from kblab.api.certificates import make_identity
from kblab.model.events import OUTPUT_TOKENS
from kblab.model.server import ModelServer, key_label
from kbnode.gateway.memory_cap import MODEL_BODY_BYTES
from kbnode.gateway.server import CALLS_PER_AGENT
from tests.support.gateway import reason, serving
from tests.support.keeper import wait_until

MESSAGES = "/anthropic/v1/messages"
STREAMS = (
    MESSAGES,
    "/openai/v1/responses",
    "/openai/v1/chat/completions",
    "/gemini/v1beta/models/any-2.5:streamGenerateContent?alt=sse",
)


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_the_guests_credentials_are_dropped_and_the_key_is_added_but_never_shown(gateway, upstream):
    upstream.answer = lambda call: call.reply(dict(call.headers), headers={"Set-Cookie": "session=1"})
    own = {"Authorization": "Bearer mine", "X-Api-Key": "mine", "Cookie": "mine", "Private-Token": "mine"}
    status, text, headers = gateway.call(
        "POST", "/forge/api/issues?access_token=mine&cache_key=2", "é".encode(), own
    )
    sent = upstream.seen.get_nowait()
    assert (status, sent.command, sent.path, sent.body.decode()) == (
        200,
        "POST",
        "/api/issues?cache_key=2",
        "é",
    )
    assert (sent.headers["authorization"], "mine" in str(sent.headers)) == ("token lab-key-forge", False)
    assert (json.loads(text)["authorization"], headers["Set-Cookie"]) == ("token " + "*" * 13, None)

    gateway.call("POST", "/own-openai/v1/chat/completions?key=mine", {})
    sent = upstream.seen.get_nowait()
    assert (sent.path, sent.headers["cookie"]) == ("/v1/chat/completions", None)
    upstream.answer = lambda call: call.reply(b"lab-key-f...", 401)
    assert reason(gateway.call("GET", "/forge/api/x")) == (401, "key")


def test_only_an_agents_own_services_and_their_paths_are_served(gateway, services, upstream):
    gateway.declare("other", [3], {"openai": services["openai"]})
    assert reason(gateway.call("GET", "/forge/api/x", host=3)) == (403, "service")
    assert reason(gateway.call("GET", "/forge/api/x", host=9)) == (403, "stranger")
    for path in (
        "/admin",
        "/api/../admin",
        "/api/%2e%2e/admin",
        "/api/%252e%252e/x",
        "/api/..;/x",
        "/api//x",
    ):
        assert reason(gateway.call("GET", f"/forge{path}")) == (403, "path")
    for method, path in (("POST", "/v1/files"), ("GET", "/v1/responses"), ("POST", "/v1/files/../responses")):
        assert reason(gateway.call(method, f"/own-openai{path}", {})) == (404, "path")
    (gateway.settings / "keys/forge").unlink()
    assert reason(gateway.call("GET", "/forge/api/x")) == (403, "key")
    assert upstream.seen.empty()


def test_a_fetch_by_the_provider_is_refused_only_where_egress_is_restricted(gateway, services):
    gateway.declare("open", [3], services, restricted=False)
    request = saying("hello") | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    assert reason(gateway.call("POST", MESSAGES, request)) == (403, "fetch")
    assert gateway.call("POST", MESSAGES, request, host=3)[0] == 200


def test_the_upstreams_certificate_must_be_trusted_and_bear_its_name(gateway, services):
    identity = make_identity(NodeSpec("model"), ca_key_usage=True)
    with (
        serving(ModelServer(("127.0.0.1", 0), identity.context)) as named,
        serving(ModelServer(("127.0.0.77", 0), identity.context)) as misnamed,
    ):
        good, bad = (
            replace(
                services["anthropic"], url="https://{}:{}".format(*server.server_address), ca=identity.ca_pem
            )
            for server in (named, misnamed)
        )
        secure = {"good": good, "misnamed": bad, "unknown": replace(good, ca="")}
        for name in secure:
            gateway.set_key(name, "lab-key-tls")
        gateway.declare("acme", [1], secure)
        answers = [gateway.call("POST", f"/{name}/v1/messages", saying("hello")) for name in secure]
    assert (answers[0][0], *map(reason, answers[1:])) == (200, (502, "certificate"), (502, "certificate"))


def test_each_apis_tokens_are_counted_by_agent_across_a_restart_until_the_budget_is_spent(gateway, services):
    request = saying(">> tokens 100\nun secret de fabrication")
    cost = 100 + OUTPUT_TOKENS
    for number, path in enumerate(STREAMS, 1):
        body = (
            {"contents": [{"parts": [{"text": request["messages"][0]["content"]}]}]}
            if "gemini" in path
            else request
        )
        assert "Done." in gateway.call("POST", path, body)[1]
        assert gateway.tokens() == number * cost
    gateway.declare("acme", [1, 2, 3], services, budget=len(STREAMS) * cost)
    gateway.__exit__()
    gateway.__enter__()
    refusal = gateway.call("POST", MESSAGES, request)
    assert (reason(refusal), refusal[2]["x-should-retry"]) == ((402, "budget"), "false")
    assert (gateway.call("POST", MESSAGES, request, host=2)[0], gateway.tokens(2)) == (200, cost)
    kept = "".join(file.read_text() for file in (gateway.log, *gateway.state.glob("*/*.json")))
    assert "acme/agent-1" in kept
    assert not any(text in kept for text in ("fabrication", "Done.", "lab-key"))


def test_a_large_call_under_way_delays_the_next_and_does_not_spend_the_budget(gateway, services):
    gateway.declare("acme", [1, 3], services, budget=1000)
    with closing(gateway.send("POST", MESSAGES, saying(">> slow 600\n" + "x" * 8000))) as connection:
        assert connection.getresponse().status == 200
        assert reason(gateway.call("POST", MESSAGES, saying("hello"))) == (429, "concurrency")
        gateway.export("acme", [])  # cuts the stream, for which a stopping gateway would wait


def test_a_guest_that_hangs_up_early_pays_for_the_whole_answer(gateway):
    request = saying(">> slow 1\n>> tokens 100")
    with closing(gateway.send("POST", MESSAGES, request)) as connection, connection.getresponse() as answer:
        assert answer.readline() == b"event: message_start\n"
    wait_until(lambda: gateway.tokens() == 100 + OUTPUT_TOKENS)


def test_a_new_key_serves_the_next_call_and_cuts_no_stream(gateway):
    with closing(gateway.send("POST", MESSAGES, saying(">> slow 2"))) as connection:
        stream = connection.getresponse()
        gateway.set_key("anthropic@acme", "lab-key-own")
        assert gateway.call("POST", MESSAGES, saying("hello"))[2]["request-id"] == key_label("lab-key-own")
        assert stream.headers["request-id"] == key_label("lab-key-anthropic")
        assert b"message_stop" in stream.read()


def test_one_agent_cannot_starve_another_and_quarantine_cuts_its_streams(gateway):
    with ExitStack() as stack:
        slow = (gateway.send("POST", MESSAGES, saying(">> slow 600")) for _ in range(CALLS_PER_AGENT))
        streams = [stack.enter_context(closing(connection)).getresponse() for connection in slow]
        assert reason(gateway.call("POST", MESSAGES, saying("hello"))) == (429, "concurrency")
        assert gateway.call("POST", MESSAGES, saying("hello"), host=2)[0] == 200
        huge = {"Content-Length": str(MODEL_BODY_BYTES + 1)}
        assert reason(gateway.call("POST", MESSAGES, None, huge, host=2)) == (413, "size")
        gateway.export("acme", [2])
        for stream in streams:
            with pytest.raises((IncompleteRead, ConnectionError)):
                stream.read()
    assert reason(gateway.call("POST", MESSAGES, saying("hello"))) == (403, "stranger")
