"""Which requests to a model pass. The kinds and fields are those of the providers' SDKs and routers' docs."""

import json
import typing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbnode.gateway.model_requests import checked_request
from kbnode.gateway.refusal import Refusal
from kbwire.services import PRESETS
from tests.support.gateway import reason

URL = "https://example.org/x"
INLINE = "data:image/png;base64,AA=="
SEALED = {"type": "encrypted_content", "encrypted_content": "x"}
SCHEMA = {"properties": {"file_id": {}, "image_url": {}, "container": {}, "fileUri": {}}}


def check(api, request, *, restricted=True, own_key=False, **settings):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    service = replace(PRESETS[api], api=api, **settings)
    return checked_request(service, "/", body, is_restricted=restricted, has_own_key=lambda: own_key)


def passes(api, request, **options):
    try:
        assert json.loads(check(api, request, **options).body) == request
    except Refusal as refusal:
        assert (refusal.status, refusal.reason) == (403, "fetch")
        return False
    return True


def said(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def items(*entries):
    return {"input": list(entries)}


def parts(*entries):
    return {"contents": [{"parts": list(entries)}]}


def anthropic_adds(**tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def openai_adds(how, **tool):
    return items({"type": "configuration_update", "tools": {how: [{"definition": tool}]}})


def cases(by_api):
    return pytest.mark.parametrize(("api", "body"), [(api, one) for api in by_api for one in by_api[api]])


# Each with the name that the refusal gives.
FETCHES = {
    "anthropic": [
        ({"mcp_servers": [{"url": URL}]}, "mcp_servers"),
        ({"tools": [{"type": "invented_20270101"}]}, "invented_20270101"),
        ({"tools": [{"name": "own", "endpoint": URL}]}, "`endpoint` in `tools`"),
        (said({"type": "image", "source": {"type": "url", "url": URL}}), "`url` in `source`"),
        (said({"type": "image", "source": {"url": URL}}), "`url` in `source`"),
        (said(anthropic_adds(type="web_fetch_20260318")), "web_fetch_20260318"),
        (said({"type": "compaction", "tool_changes": [anthropic_adds(type="mcp_toolset")]}), "mcp_toolset"),
        (said({"type": "web_page", "text": URL}), "web_page"),
        ({"temperature": {"url": URL}}, "url"),
        ({"Tools": [{}]}, "Tools"),
    ],
    "openai": [
        *(({"model": name}, name) for name in ("gpt-4o-search-preview", "perplexity/sonar", "groq/compound")),
        ({"models": ["a", "b:online"]}, "online"),
        ({"plugins": [{"id": "web", "max_results": 3}]}, "plugins"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"tools": [{"type": "mcp", "server_url": URL}]}, "mcp"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}, "web_search"),
        ({"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}, "code_interpreter"),
        (openai_adds("add", type="web_search"), "web_search"),
        (openai_adds("add", type="mcp", connector_id="connector_gmail"), "mcp"),
        (openai_adds("replace", type="shell", environment={"type": "container_auto"}), "container_auto"),
        (items({"type": "additional_tools", "tools": [{"type": "web_search"}]}), "web_search"),
        *((said({name: URL}), name) for name in ("file_url", "image_url", "audio_url", "file_data")),
        *((said({name: {"url": URL}}), "url") for name in ("image_url", "video_url", "audio_url")),
        (said({"image_url": [URL]}), "image_url"),
        (said({"type": "text", "image_url": URL}), "image_url"),
        (said({"type": "file", "file": {"file_data": URL}}), "file_data"),
        (said({"type": "input_audio", "input_audio": {"data": URL}}), "data"),
    ],
    "gemini": [
        *(({"tools": [{name: {}}]}, name) for name in ("urlContext", "google_search", "codeExecution")),
        (parts({"fileData": {"fileUri": URL}}), "fileData"),
        (parts({"functionResponse": {"parts": [{"file_data": {"file_uri": URL}}]}}), "file_data"),
        ({"generateContentRequest": {"tools": [{"googleMaps": {}}]}}, "googleMaps"),
    ],
}
STORED = {
    "anthropic": [
        {"container": "container_1"},
        {"container": {"skills": [{"type": "custom", "skill_id": "skill_1"}]}},
        {"thread": {"type": "continue", "previous_message_id": "msg_1"}},
        said({"type": "tool_result", "content": [{"type": "document", "source": {"file_id": "file_1"}}]}),
    ],
    "openai": [
        *({name: "id_1"} for name in ("previous_response_id", "conversation", "invented_agent_id")),
        {"prompt": {"id": "pmpt_1"}},
        {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]},
        {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
        {"tools": [{"type": "shell", "environment": {"type": "container_reference", "container_id": "c"}}]},
        {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]},
        items({"id": "msg_1"}),
        items({"id": "msg_1", "name": None, "output": None, "invented": []}),
        items({"type": "reasoning", "id": "rs_1", "created_by": "x"}),
        {"extra_body": {"google": {"cached_content": "cachedContents/1"}}},
        items({"type": "item_reference", "id": "msg_1", "name": "x"}),
        items({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": None}),
        items({"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}),
    ],
    "gemini": [
        {"cached_content": "cachedContents/1"},
        {"tools": [{"fileSearch": {"fileSearchStoreNames": ["s"]}}]},
        parts({"fileData": {"fileUri": "https://generativelanguage.googleapis.com/v1beta/files/1"}}),
        parts({"fileData": {"fileUri": "files/1"}}),
    ],
}
HARMLESS = {
    "anthropic": [
        {"tools": [{"name": "own", "input_schema": SCHEMA}], "mcp_servers": []},
        said({"type": "tool_use", "input": {"file_id": 1}}, {"type": "text", "text": URL}),
        said({"type": "image", "source": {"type": "base64", "data": "AA=="}}),
        said({"type": "document", "source": {"type": "text", "data": URL}}),
        said(anthropic_adds(name="own", input_schema=SCHEMA)),
        said({"type": "text", "parsed_output": SCHEMA}, {"type": "fallback", "from_": {"model": "m"}}),
    ],
    "openai": [
        {"tools": [{"type": "function", "parameters": SCHEMA}], "previous_response_id": None},
        {"tools": [{"type": "shell", "environment": {"type": "local"}}]},
        {"model": "nousresearch/hermes-4", "chat_template_kwargs": {"enable_thinking": False}},
        {"input": ["a", "b"], "encoding_format": "base64"},
        said({"image_url": INLINE}, {"type": "file", "file": {"file_data": "AA=="}}),
        items({"type": "reasoning", "id": "rs_1", "encrypted_content": "x"}, {"id": "m", "content": "hi"}),
        # Codex, with subagents and after compaction.
        items(
            {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": []},
            {"type": "function_call", "id": "fc_1", "call_id": "c", "encrypted_function_args": ["message"]},
            {"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": [SEALED]},
            {"type": "function_call_output", "call_id": "c", "output": [SEALED]},
            {"type": "context_compaction", "id": "cmp_1", "encrypted_content": "x"},
            {"content": "hi", "internal_chat_message_metadata_passthrough": {"turn_id": "1"}},
        ),
        # What `model_dump()` gives for an answer, also from the SDK's `parse`.
        {"messages": [{"parsed": SCHEMA, "tool_calls": [{"function": {"parsed_arguments": SCHEMA}}]}]},
        items(
            {"type": "function_call", "async_": False, "parsed_arguments": SCHEMA},
            {"type": "message", "content": [{"type": "output_text", "parsed": SCHEMA}]},
            {"type": "compaction", "id": "cmp_1", "encrypted_content": "x", "created_by": "user"},
        ),
        {"tools": [{"type": "shell", "environment": {"type": "local", "skills": [{"path": "/s"}]}}]},
        # OpenRouter's reasoning, and Google's own fields in OpenAI's API.
        items({"type": "reasoning", "content": [{"text": "a"}], "format": "unknown", "signature": "x"}),
        {"extra_body": {"google": {"thinking_config": {"include_thoughts": True}}}},
        {"messages": [{"extra_content": {"google": {"thought_signature": "x"}}}]},
    ],
    "gemini": [
        {"tools": [{"function_declarations": [{"parameters": SCHEMA}]}]},
        parts(
            {"inline_data": {"mime_type": "image/png", "data": "AA=="}}, {"functionCall": {"args": SCHEMA}}
        ),
    ],
}


@cases(FETCHES)
def test_what_may_make_the_provider_fetch_is_refused_by_name_unless_egress_is_open(api, body):
    request, name = body
    with pytest.raises(Refusal, match=name):
        check(api, request)
    assert passes(api, request, restricted=False)


@cases(STORED)
def test_a_stored_object_needs_open_egress_and_a_key_of_ones_own(api, body):
    assert not passes(api, body, own_key=True)
    assert not passes(api, body, restricted=False)
    assert passes(api, body, restricted=False, own_key=True)


@cases(HARMLESS)
def test_an_agents_own_tools_and_inline_data_pass(api, body):
    assert passes(api, body)


def kinds_in(union):
    for tool in typing.get_args(union):
        hint = typing.get_type_hints(tool)["type"]
        while typing.get_origin(hint) is not typing.Literal:
            hint = typing.get_args(hint)[0]
        yield from typing.get_args(hint)


def test_of_all_the_tools_in_the_sdks_only_those_that_reach_nothing_pass():
    from anthropic.types.beta import BetaToolUnionParam
    from google.genai.types import Tool
    from openai.types.responses import ToolParam

    def passing(api, union):
        kinds = (kind for kind in kinds_in(union) if passes(api, {"tools": [{"type": kind}]}))
        return " ".join(sorted({kind.rstrip("_0123456789") for kind in kinds}))

    assert passing("anthropic", BetaToolUnionParam) == (
        "advisor bash browser_toolset computer computer_toolset custom memory text_editor "
        "tool_search_tool_bm tool_search_tool_regex wait"
    )
    assert passing("openai", ToolParam) == (
        "apply_patch computer computer_use_preview custom function local_shell namespace shell tool_search"
    )
    names = [name for name in Tool.model_fields if passes("gemini", {"tools": [{name: {}}]})]
    assert names == ["computer_use", "function_declarations"]


def test_a_field_that_the_operator_names_passes_but_not_a_stored_object():
    assert not passes("openai", {"mirostat": {"tau": 5}})
    assert passes("openai", {"mirostat": {"tau": 5}}, extra_fields=("mirostat",))
    assert not passes("openai", {"conversation": "c"}, extra_fields=("conversation",))


def test_a_key_is_a_workspaces_own_only_while_nobody_else_has_it(gateway, services):
    gateway.declare("open", [3], services, restricted=False)

    def go_on():
        return gateway.call("POST", "/own-openai/v1/responses", {"previous_response_id": "r"}, host=3)

    assert reason(go_on()) == (403, "fetch")
    gateway.set_key("own-openai@open", "a-key-of-its-own")
    assert go_on()[0] == 200
    gateway.set_key("openai@acme", "a-key-of-its-own")
    assert reason(go_on()) == (403, "fetch")


def test_the_upstream_gets_what_was_checked_and_not_the_guests_bytes():
    twice = rb'{"tools": [{"type": "web_search_20250305", "typ\u0065": "custom"}]}'
    assert check("anthropic", twice).body == b'{"tools":[{"type":"custom"}]}'


def test_a_text_keeps_its_size_and_only_half_an_emoji_is_replaced():
    assert check("openai", '{"input":"жé😀"}'.encode()).body == '{"input":"жé😀"}'.encode()
    cut = rb'{"input":"\ud83d\ude00 \\ud83d \ud83d"}'
    assert json.loads(check("openai", cut).body) == {"input": "😀 \\ud83d \ufffd"}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        *((body, 400) for body in (b"", b"[]", b"\x1f\x8b", b'{"a": NaN}', b'{"a":' + b"[" * 100_000)),
        (b"," * 600_000, 413),
        (b'{"input":' + b"[" * 40 + b"]" * 40 + b"}", 413),
        (b'{"background": true}', 403),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_is_no_plain_object_is_refused(body, status):
    with pytest.raises(Refusal) as refused:
        check("openai", body, restricted=False)
    assert refused.value.status == status


WORDS = st.sampled_from(
    [
        "tools",
        "type",
        "source",
        "content",
        "messages",
        "input",
        "image_url",
        "url",
        "id",
        "n",
        "model",
        "text",
        "",
    ]
)
JSON = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=12,
)


@given(st.sampled_from(list(PRESETS)), st.dictionaries(WORDS, JSON))
def test_any_json_is_refused_or_passed_unchanged_and_open_egress_refuses_no_more(api, body):
    assert passes(api, body) <= passes(api, body, restricted=False)
    assert passes(api, body, restricted=False, own_key=True)
