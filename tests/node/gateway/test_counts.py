"""Tokens are counted as the provider counts them. The clients are the providers' own SDKs."""

import json
import socket
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from http.client import HTTPException
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kblab.model.events import EVENTS_BY_PATH_END, OUTPUT_TOKENS
from kbnode.gateway.counts import total
from kbnode.gateway.ledger import MOST_MODELS
from kbnode.gateway.meter import Meter
from kbnode.gateway.model_requests import MEDIA_TOKENS, ModelRequest
from kbvault.text.i18n import day_of
from tests.support.gateway import reason
from tests.support.sdks import HELLO, anthropic_client, gemini_client, openai_client

MESSAGES = "/own-anthropic/v1/messages"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "A" * 4_000_000}}
WITH_IMAGE = {"model": "m", "messages": [{"role": "user", "content": [IMAGE]}]}


def tokens(taken, given, **more):
    return {"input_tokens": taken, "output_tokens": given, **more}


def chat(taken, given, whole, **more):
    return {"usage": {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": whole, **more}}


def metered(api, *chunks, is_stream=False, hides_usage=False, ends=True):
    meter = Meter(api, ModelRequest(b"", "m", 1000, 64_000, 100_000, hides_usage))
    meter.is_stream = is_stream
    passed = b"".join(map(meter.feed, chunks)) + (meter.end() if ends else b"")
    return {model: dict(+kinds) for model, kinds in meter.counts.items() if +kinds}, passed


def stream_of(events):
    return "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode()


def pieces(data, cuts):
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]


def test_every_pass_of_anthropics_models_is_counted_for_its_own_model(gateway, upstream):
    steps = [
        tokens(180_000, 3_500, type="compaction"),
        tokens(900, 70, type="advisor_message", model="adviser"),
        tokens(23_000, 1_000, type="message", cache_read_input_tokens=50, cache_creation_input_tokens=7),
    ]
    opening = {"id": "m", "role": "assistant", "model": "opus", "content": [], "usage": tokens(23_000, 1)}
    upstream.answer = lambda call: call.stream(
        {"type": "message_start", "message": opening},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 1_000, "iterations": steps}},
        {"type": "message_stop"},
    )
    messages = anthropic_client(gateway, "own-anthropic").beta.messages
    with messages.stream(model="alias", max_tokens=9, messages=HELLO) as stream:
        advice = stream.get_final_message().usage.iterations[1]
    assert gateway.models() == {
        "opus": {"input": 203_000, "cached": 50, "cache_write": 7, "output": 4_500},
        advice.model: {"input": advice.input_tokens, "output": advice.output_tokens},
    }
    assert gateway.tokens() == 208_527


def test_openais_cached_tokens_are_a_part_of_its_input(gateway, upstream):
    details = {"input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100}}
    answer = {"model": "gpt", "output": [], "usage": tokens(1_000, 80, total_tokens=1_080, **details)}
    upstream.answer = lambda call: call.reply(answer)
    usage = openai_client(gateway, "own-openai").responses.create(model="gpt", input="hello").usage
    assert gateway.tokens() == usage.total_tokens
    assert gateway.models() == {"gpt": {"input": 300, "cached": 600, "cache_write": 100, "output": 80}}


def test_googles_sdk_gets_through_with_its_own_default_version(gateway, upstream):
    counted = {"promptTokenCount": 50, "cachedContentTokenCount": 20, "toolUsePromptTokenCount": 5}
    counted |= {"candidatesTokenCount": 9, "thoughtsTokenCount": 30, "totalTokenCount": 94}
    upstream.answer = lambda call: call.reply({"candidates": [], "usageMetadata": counted})
    with gemini_client(gateway, "own-gemini") as client:
        usage = client.models.generate_content(model="flash", contents="hello").usage_metadata
    assert gateway.tokens() == usage.total_token_count
    assert gateway.models() == {"flash": {"input": 35, "cached": 20, "output": 39}}


@pytest.mark.parametrize("asks", [False, True])
def test_the_chunk_with_the_count_reaches_only_a_client_that_asked_for_it(gateway, upstream, asks):
    text = {"choices": [{"index": 0, "delta": {"content": "Hi"}}], "usage": None}
    upstream.answer = lambda call: call.stream(text, {"choices": [], **chat(7, 2, 9)})
    options = {"include_obfuscation": False} | ({"include_usage": True} if asks else {})
    chunks = openai_client(gateway, "own-openai").chat.completions.create(
        model="m", messages=HELLO, stream=True, stream_options=options
    )
    assert [len(chunk.choices) for chunk in chunks] == [1, 0][: 1 + asks]
    assert json.loads(upstream.seen.get().body)["stream_options"] == options | {"include_usage": True}
    assert gateway.tokens() == 9


@pytest.mark.parametrize(
    ("api", "answer", "counts"),
    [
        ("openai", chat(32, 9, 9_041), {"input": 32, "output": 9_009}),  # xAI
        (
            "openai",
            chat(1000, 5, 1005, cache_read_input_tokens=990),
            {"input": 10, "cached": 990, "output": 5},
        ),
        ("openai", chat(10, 5, 15, input_tokens=10, output_tokens=5), {"input": 10, "output": 5}),
        ("openai", chat(10, 5, 15, prompt_cache_hit_tokens=10), {"cached": 10, "output": 5}),  # DeepSeek
        (
            "anthropic",
            {"usage": tokens(10, 5, prompt_tokens=10, total_tokens=15)},
            {"input": 10, "output": 5},
        ),
        (
            "anthropic",
            {"usage": tokens(0, 0, iterations=[tokens(70, 3, type="compaction")])},
            {"input": 70, "output": 3},
        ),
        (
            "anthropic",
            {"content": [{"input": {"usage": tokens(999, 999)}}], "usage": tokens(10, 5)},
            {"input": 10, "output": 5},
        ),
    ],
)
def test_a_dialect_is_counted_once(api, answer, counts):
    assert metered(api, json.dumps(answer).encode())[0] == {"m": counts}


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("order", [list, reversed])
def test_a_huge_answer_keeps_its_count_and_a_tools_arguments_cannot_lower_it(order, is_stream):
    fields = [
        ("model", "big"),
        *chat(100, 2_000, 2_100).items(),
        ("image", "A" * (17 << 20)),
        ("x", chat(1, 1, 2)),
    ]
    answer = dict(order(fields))
    data = stream_of([answer]) if is_stream else json.dumps(answer).encode()
    chunks = pieces(data, range(0, len(data), 1 << 15))
    counts, passed = metered("openai", *chunks, is_stream=is_stream, hides_usage=True)
    assert (counts, passed == data) == ({"big": {"input": 100, "output": 2_000}}, True)


@given(st.sampled_from(list(EVENTS_BY_PATH_END)), st.lists(st.integers(0, 900), max_size=6))
def test_the_count_is_the_same_wherever_a_stream_is_split(path, cuts):
    api = {"/messages": "anthropic", ":streamGenerateContent": "gemini"}.get(path, "openai")
    stream = stream_of([{"usage": [1]}, *EVENTS_BY_PATH_END[path]("é", 1000)])
    counts, passed = metered(api, *pieces(stream, cuts), is_stream=True)
    assert (sum(sum(kinds.values()) for kinds in counts.values()), passed) == (1000 + OUTPUT_TOKENS, stream)


def test_only_what_a_broken_answer_left_uncounted_is_estimated():
    words = [{"delta": {"text": "word"}}] * 300
    opening = {"message": {"usage": tokens(17, 1)}}
    for events, counts in (
        ([opening, *words], {"input": 17, "output": 301}),
        (words, {"input": 1000, "output": 300}),
    ):
        assert metered("anthropic", stream_of(events), is_stream=True, ends=False)[0] == {"m": counts}
    assert total(Meter("openai", ModelRequest(b"", "m", 1000, 9, 9, False)).counts) == 1000


def test_an_image_is_not_charged_as_text(gateway, upstream):
    opening = {"type": "message_start", "message": {"usage": tokens(1_234, 1)}}
    upstream.answer = lambda call: call.stream(opening, headers={"Content-Length": "9999"})
    with pytest.raises((HTTPException, ConnectionError)):
        gateway.call("POST", MESSAGES, WITH_IMAGE)
    assert gateway.tokens() == 1_235
    upstream.answer = lambda call: None  # it hangs up
    assert reason(gateway.call("POST", MESSAGES, WITH_IMAGE, host=2)) == (502, "upstream")
    assert MEDIA_TOKENS < gateway.tokens(2) < MEDIA_TOKENS + 100


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_call_that_was_sent_is_charged_though_the_gateway_stops(gateway, upstream, stop):
    over = threading.Event()
    upstream.answer = lambda call: over.wait()
    with closing(gateway.send("POST", MESSAGES, {"model": "m", "system": "x" * 4_000})):
        upstream.seen.get()
        assert gateway.models() == {"m": {"input": 1_006}}
        gateway.export("acme", [2])  # cuts the call, for which a stopping gateway would wait
        getattr(gateway.process, stop)()
        gateway.process.wait()
    over.set()
    gateway.export("acme", [1, 2])
    assert gateway.__enter__().tokens() == 1_006


def test_a_call_that_was_refused_or_never_sent_costs_nothing(gateway, upstream, services):
    for status in (400, 429, 529):
        upstream.answer = lambda call, status=status: call.reply({}, status)
        assert gateway.call("POST", MESSAGES, WITH_IMAGE)[0] == status
    upstream.answer = lambda call: call.reply(tokens(5, 0))
    assert gateway.call("POST", f"{MESSAGES}/count_tokens", {})[0] == 200
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        away = replace(services["openai"], url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        gateway.declare("acme", [1], {"away": away})
        assert reason(gateway.call("POST", "/away/v1/responses", {})) == (502, "upstream")
    assert (gateway.tokens(), gateway.models()) == (0, {})


@pytest.mark.parametrize(
    ("path", "request_", "output"),
    [
        (MESSAGES, {"max_tokens": 64_000}, 64_000),
        (MESSAGES, {"max_tokens": 10, **WITH_IMAGE}, 64_000),
        ("/own-openai/v1/responses", {}, 64_000),
        ("/own-openai/v1/chat/completions", {"max_tokens": 8_000, "n": 8}, 64_000),
    ],
)
def test_calls_in_parallel_overshoot_the_budget_by_one_call_at_most(
    gateway, upstream, services, path, request_, output
):
    go = threading.Event()

    def answer(call):
        call.stream()
        go.wait()
        call.send_events({"usage": tokens(20, output)})

    upstream.answer = answer
    gateway.declare("acme", [1, 3], services, budget=100_000)
    with ExitStack() as stack:
        calls = [stack.enter_context(closing(gateway.send("POST", path, request_))) for _ in range(16)]
        answers = [call.getresponse() for call in calls]
        go.set()
        assert {answer.status for answer in answers if answer.read()} == {200, 429}
    assert 0 < gateway.tokens() <= 100_000 + 20 + output


def test_the_sdks_show_why_the_budget_stopped_them(gateway, services):
    gateway.declare("acme", [1, 3], services, budget=0)
    with gemini_client(gateway, "gemini") as gemini:
        for call in (
            lambda: anthropic_client(gateway, "anthropic").messages.create(
                model="m", max_tokens=1, messages=HELLO
            ),
            lambda: openai_client(gateway, "openai").responses.create(model="m", input="hello"),
            lambda: gemini.models.generate_content(model="m", contents="hello"),
        ):
            with pytest.raises(Exception, match=r"workspaces\.acme\.budget\.tokens_per_day"):
                call()


def test_a_total_of_an_earlier_release_is_added_to_and_made_up_models_are_bounded(gateway, upstream):
    (gateway.state / "kb-acme").mkdir()
    use = {"agent": "acme/agent-1", "tokens": 500, "requests": 1, "refusals": {}}
    ledger = json.dumps({"version": 1, "agents": {"70001": use}})
    (gateway.state / "kb-acme" / f"{day_of(time.time())}.json").write_text(ledger)
    upstream.answer = lambda call: call.reply({"usage": tokens(1, 0)})
    for model in ("\x1b[2J", *(f"model-{number}" for number in range(59))):
        gateway.call("POST", MESSAGES, {"model": model})
    models = gateway.models()
    assert (gateway.tokens(), len(models), models["other"]) == (560, MOST_MODELS, {"input": 11})
