"""What the gateway reads of requests and answers."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kblab.model.events import EVENTS_BY_PATH_END, OUTPUT_TOKENS
from kbvault.gateway.filters import KeyMask
from kbvault.gateway.meter import Meter
from kbvault.gateway.model_requests import checked_body
from kbvault.gateway.refusal import Refusal

URL = "https://example.org/x"
WORDS = st.sampled_from(["tools", "type", "source", "image_url", "url", "id", "usage", "message", "model"])
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=12,
)


def content(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]


def check(api, request):
    return json.loads(checked_body(api, "/", json.dumps(request).encode(), is_restricted=True))


FETCHES = {
    "anthropic": [
        {"mcp_servers": [{"url": URL}]},
        {"container": "c"},
        *(
            {"tools": [{"type": f"{kind}_20250305"}]}
            for kind in ("web_fetch", "web_search", "code_execution", "new")
        ),
        content({"type": "image", "source": {"type": "url", "url": URL}}),
        content(
            {
                "type": "tool_result",
                "content": [{"type": "document", "source": {"type": "file", "file_id": "f"}}],
            }
        ),
    ],
    "openai": [
        {"model": "gpt-4o-search-preview"},
        {"tools": [{"type": "mcp", "server_url": URL}]},
        {"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]},
        *({name: "id"} for name in ("previous_response_id", "conversation", "background")),
        *(content({name: URL}) for name in ("file_url", "image_url", "file_id")),
        content({"type": "image_url", "image_url": {"url": URL}}),
    ],
    "gemini": [
        *({"tools": [{name: {}}]} for name in ("urlContext", "googleSearch", "google_search", "mcpServers")),
        {"contents": [{"parts": [{"fileData": {"fileUri": URL}}]}]},
        {"cached_content": "c"},
    ],
}
SCHEMA = {"properties": {"file_id": {}, "image_url": {}, "container": {}, "fileUri": {}}}


@pytest.mark.parametrize(("api", "body"), [(api, body) for api, bodies in FETCHES.items() for body in bodies])
def test_what_would_make_the_provider_fetch_is_refused(api, body):
    with pytest.raises(Refusal) as refused:
        check(api, body)
    assert (refused.value.status, refused.value.reason) == (403, "fetch")


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("anthropic", {"tools": [{"name": "own", "input_schema": SCHEMA}]}),
        ("anthropic", content({"type": "tool_use", "input": {"file_id": 1}}, {"type": "text", "text": URL})),
        ("anthropic", content({"type": "image", "source": {"type": "base64", "data": "AA=="}})),
        ("openai", {"tools": [{"type": "function", "parameters": SCHEMA}], "previous_response_id": None}),
        ("openai", {"model": "nousresearch/hermes-4"}),
        ("openai", content({"image_url": "data:image/png;base64,AA=="})),
        ("gemini", {"tools": [{"functionDeclarations": [{"parameters": SCHEMA}]}]}),
    ],
)
def test_an_agents_own_tools_and_inline_data_pass(api, body):
    assert check(api, body) == body


def test_the_upstream_gets_what_was_checked_and_not_the_guests_bytes():
    twice = b'{"mcp_servers": [{}], "mcp_servers": []}'
    assert checked_body("anthropic", "/", twice, is_restricted=True) == b'{"mcp_servers":[]}'


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\x1f\x8b", b'{"a": NaN}', b"[" * 100_000, b"," * 600_000], ids=len
)
def test_a_body_that_is_no_plain_object_is_refused(body):
    with pytest.raises(Refusal):
        checked_body("openai", "/", body, is_restricted=False)


@given(st.sampled_from(list(FETCHES)), st.dictionaries(WORDS, JSON))
def test_any_json_is_either_refused_or_passed_unchanged(api, body):
    try:
        assert check(api, body) == body
    except Refusal as refusal:
        assert refusal.status == 403


@given(st.sampled_from(list(EVENTS_BY_PATH_END.values())), JSON, st.lists(st.integers(0, 900), max_size=6))
def test_the_count_is_the_same_wherever_a_stream_is_split(events, noise, cuts):
    stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in [{"usage": noise}, *events("é", 1000)])
    meter = Meter(10, is_stream=True)
    for piece in pieces(stream.encode(), cuts):
        meter.feed(piece)
    meter.end()
    assert meter.tokens == 1000 + OUTPUT_TOKENS


def test_an_answer_that_broke_off_is_charged_an_estimate():
    meter = Meter(4000, is_stream=True)
    meter.feed(b'data: {"message": {"usage": {"output_tokens": 1}}}\n' + b"x" * 4000)
    assert meter.tokens > 2000


@given(
    st.lists(st.sampled_from(["abcabd12", "abc", "ab", "d12", " "])).map("".join),
    st.lists(st.integers(0, 40)),
)
def test_the_key_is_masked_wherever_an_answer_is_split(text, cuts):
    mask = KeyMask("abcabd12")
    shown = b"".join(map(mask.feed, pieces(text.encode(), cuts))) + mask.rest()
    assert shown.decode() == text.replace("abcabd12", "*" * 8)
