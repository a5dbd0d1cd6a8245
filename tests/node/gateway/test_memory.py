"""Requests wait for room, and hold it only until they are sent."""

import json
import threading
from contextlib import ExitStack, closing

from kbnode.gateway.memory_cap import MODEL_BODY_BYTES
from tests.support.gateway import reason

MESSAGES = "/own-anthropic/v1/messages"
LARGE = json.dumps({"system": "ж" * (2 << 20)}, ensure_ascii=False).encode()


def test_a_large_request_waits_for_room_that_stalled_agents_hold_and_a_small_one_does_not(
    gateway, upstream, services
):
    gateway.declare("acme", [1, 2, 3, 4], services)
    answers = []
    with ExitStack() as stalled:
        for host in (1, 2):
            opening = gateway.send(
                "POST", MESSAGES, b"{", {"Content-Length": str(MODEL_BODY_BYTES)}, host=host
            )
            stalled.enter_context(closing(opening))
        assert gateway.call("POST", MESSAGES, {}, host=4)[0] == 200
        waiting = threading.Thread(
            target=lambda: answers.append(gateway.call("POST", MESSAGES, LARGE, host=3))
        )
        waiting.start()
        waiting.join(1)
        assert (answers, upstream.seen.qsize()) == ([], 1)
    waiting.join()
    assert (answers[0][0], len(upstream.seen.queue[1].body)) == (200, len(LARGE) - 1)


def test_a_request_that_was_sent_holds_no_room_while_its_answer_streams(gateway, upstream):
    over = threading.Event()
    upstream.answer = lambda call: (call.stream(), over.wait())
    body = b'{"system":"%s"}' % (b"x" * (MODEL_BODY_BYTES - 100))
    with ExitStack() as stack:
        stack.callback(over.set)
        for _ in range(3):
            assert (
                stack.enter_context(closing(gateway.send("POST", MESSAGES, body))).getresponse().status == 200
            )


def test_a_request_of_no_stated_length_or_with_a_bom_passes_and_one_in_another_encoding_does_not(
    gateway, upstream
):
    assert gateway.call("POST", MESSAGES, iter([b"\xef\xbb\xbf" + LARGE[:99], LARGE[99:]]))[0] == 200
    assert json.loads(upstream.seen.get().body) == json.loads(LARGE)
    assert reason(gateway.call("POST", MESSAGES, '{"system": "é"}'.encode("latin-1"))) == (400, "body")
