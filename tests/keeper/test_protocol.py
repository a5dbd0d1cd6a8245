"""The typed messages are, on the wire, the JSON that the first release sent and read."""

import dataclasses
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbvault.api.keeper import messages as m
from kbvault.api.keeper.codec import decode_reply, decode_request, encode_request
from kbvault.errors import NoReply, Refused

SENT = [
    (m.Log("a.md", limit=1), {"path": "a.md", "author": "", "since": None, "limit": 1}),
    (m.Diff(since="abcdef0^", until=7), {"path": "", "since": "abcdef0^", "until": 7}),
    (m.Restore(True, at=7), {"path": "", "at": 7, "dry_run": True}),
    (
        m.Revert("bob", 7, False, True),
        {"agent": "bob", "since": 7, "include_unknown": False, "dry_run": True},
    ),
    (m.ReleaseQuarantined("1"), {"id": "1", "path": "", "replace": False}),
    (m.RecordTask("1", "start", "bob", "T"), {"id": "1", "event": "start", "agent": "bob", "title": "T"}),
    (
        m.Submit([m.Upload("a.md", None, b"\xff")]),
        {"changes": [{"path": "a.md", "base": None, "content": "/w=="}]},
    ),
    (m.GetHeads(hurry=True), {"hurry": True}),
]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "base", "content"]), inner)
    ),
    max_leaves=5,
)


@pytest.mark.parametrize(("message", "released"), SENT)
def test_a_request_is_read_and_written_as_it_was_released(message, released):
    assert decode_request(type(message), lambda: json.dumps(released | {"later": 1}).encode()) == message
    assert released.items() <= json.loads(encode_request(message)).items()


def test_the_shorter_replies_of_the_first_release_are_read():
    def read(request, result):
        return decode_reply(request, json.dumps({"result": result}).encode())

    assert read(m.Diff(), None) is None
    assert read(m.Submit([]), {"refused": {}}) == m.Submitted({})
    assert read(m.GetHeads(), {"main": "1", "platform": None, "full": False}) == m.Heads("1", None, False)
    undone = {"written": ["a.md"], "removed": [], "conflicts": [{"path": "b.md", "reason": "why"}]}
    assert read(m.Restore(False), undone) == m.UndoResult(("a.md",), (), (m.Conflict("b.md", "why"),))


@pytest.mark.parametrize(
    "line", [b"", b"[]", b'{"result": 1}', b'{"result": [{"id": 1}]}', b'{"error": "x"}']
)
def test_a_reply_of_another_shape_is_no_reply(line):
    with pytest.raises(NoReply):
        decode_reply(m.Log(), line)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(list(m.REQUESTS.values())), st.data())
def test_any_arguments_are_either_typed_or_refused(kind, data):
    given = {field.name: data.draw(ANY_JSON) for field in dataclasses.fields(kind)}
    with suppress(Refused):
        request = decode_request(kind, lambda: json.dumps(given).encode())
        again = decode_request(kind, lambda: encode_request(request))
        assert encode_request(again) == encode_request(request)
