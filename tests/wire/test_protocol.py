"""The messages between a keeper and its callers, as JSON."""

import dataclasses
import json
from contextlib import suppress
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbwire.codec import decode_reply, decode_request, encode_reply, encode_request
from kbwire.errors import NoReply, Refused
from kbwire.keeper import messages as m
from kbwire.release import greeting
from kbwire.tasks.messages import QueueRequest

SENT = [
    m.Log("a.md", limit=1),
    m.Diff(since="abcdef0^", until=7),
    m.Revert("bob", 7, False, True),
    m.Submit([m.Upload("é.md", None, b"\xff")]),
    m.Rename({"a": "b"}),
    m.Rename({"\udcff": "\udc80.md"}),  # names that are not UTF-8
    m.Diff(since="1234567"),
    m.GetStatus(),
]
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "base", "content"]), inner)
    ),
    max_leaves=5,
)


def decoded(kind, arguments):
    return decode_request(kind, BytesIO(greeting() + json.dumps(arguments).encode()).readline)


@pytest.mark.parametrize("message", SENT)
def test_a_request_is_read_as_it_was_written(message):
    assert decode_request(type(message), BytesIO(encode_request(message)).readline) == message


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [({}, "lacks 'hurry'"), ({"hurry": True, "x": 1}, "unknown key 'x'"), ({"hurry": "no"}, "malformed")],
)
def test_a_request_has_its_declared_fields_and_no_other(arguments, problem):
    with pytest.raises(Refused, match=problem):
        decoded(m.GetHeads, arguments)


@pytest.mark.parametrize(
    "line", [b"", b"[]", b'"result"', encode_reply(1), encode_reply([{"id": 1}]), b'{"error": "x"}']
)
def test_a_reply_of_another_shape_is_no_reply(line):
    with pytest.raises(NoReply):
        decode_reply(m.Log(), line)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from([*m.KeeperRequest.kinds.values(), *QueueRequest.kinds.values()]), st.data())
def test_any_arguments_are_either_typed_or_refused(kind, data):
    given = {field.name: data.draw(ANY_JSON) for field in dataclasses.fields(kind)}
    with suppress(Refused):
        request = decoded(kind, given)
        again = decode_request(kind, BytesIO(encode_request(request)).readline)
        assert encode_request(again) == encode_request(request)


@pytest.mark.parametrize("content", ["not base64!", 7, ["eA=="]])
def test_content_that_is_not_base64_is_refused(content):
    with pytest.raises(Refused, match="malformed"):
        decoded(m.Submit, {"changes": [["a.md", None, content]]})


def test_a_reply_keeps_a_name_that_is_not_utf_8():
    item = m.QuarantinedItem("1", 7, "\udcff.sh", "not a note", "file", "bob")
    assert decode_reply(m.ListQuarantine(), encode_reply([item])) == [item]
