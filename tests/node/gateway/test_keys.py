"""The key never reaches the guest, and a server that needs none gets none."""

import base64
import gzip
import html
import json
import zlib
from dataclasses import replace
from itertools import pairwise
from urllib.parse import quote, quote_plus, unquote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbnode.gateway.key_mask import KeyMask
from kbwire.services import PRESETS
from tests.support.gateway import reason

KEY = "made-up/key+0123<&>456789="
SPELLINGS = [
    str,
    lambda key: json.dumps(key)[1:-1].replace("/", "\\/"),  # PHP
    lambda key: json.dumps(json.dumps(key)[1:-1].replace("/", "\\/"))[1:-1],
    lambda key: "".join(letter if letter.isalnum() else f"\\u{ord(letter):04X}" for letter in key),  # .NET
    lambda key: "".join(f"%{ord(letter):02x}" for letter in key),
    lambda key: "".join(letter if letter.isalnum() else f"&#x{ord(letter):X};" for letter in key),
    quote,
    quote_plus,
    lambda key: quote(quote_plus(key)),
    lambda key: unquote_plus(key.replace("%", "%25")),
    html.escape,
]


def shown(key, text, cuts=()):
    mask, data = KeyMask(key), text.encode()
    chunks = (data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)]))
    return (b"".join(map(mask.feed, chunks)) + mask.rest()).decode()


@given(
    st.sampled_from([KEY, "abcabd12", '/a"b\\c%41d&e', "+++++++x"]),
    st.sampled_from(SPELLINGS),
    st.lists(st.integers(0, 200)),
)
def test_the_key_is_blanked_in_any_spelling_wherever_an_answer_is_split(key, spell, cuts):
    assert shown(key, f"abc[{spell(key)}]ab", cuts) == f"abc[{'*' * len(spell(key))}]ab"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "u:", "bob:"])
def test_the_key_is_blanked_inside_base64(encode, before):
    text = encode(f"{before}{KEY}".encode()).decode()
    assert len(shown(KEY, text).replace("*", "").rstrip("=")) <= len(before) * 4 // 3 + 2


@pytest.mark.parametrize(
    "key", ["deploy:tok-0123456789", base64.b64encode(b"deploy:tok-0123456789").decode()]
)
def test_the_token_of_a_pair_is_blanked_and_its_user_is_not(key):
    assert shown(key, "deploy has tok-0123456789.") == f"deploy has {'*' * 14}."


def test_a_whole_event_is_never_held_back():
    assert KeyMask(KEY).feed(b"data: made-up\n\n") == b"data: made-up\n\n"


@pytest.mark.parametrize(
    ("header", "encoding", "compress", "status"),
    [
        ("Content-Encoding", "gzip", gzip.compress, 200),
        ("Content-Encoding", "deflate", zlib.compress, 200),
        ("Content-Encoding", "x-gzip", gzip.compress, 502),
        ("Content-Encoding", "gzip, gzip", lambda data: gzip.compress(gzip.compress(data)), 502),
        ("Transfer-Encoding", "gzip", gzip.compress, 502),
    ],
)
def test_a_compressed_answer_is_read_or_refused(gateway, upstream, header, encoding, compress, status):
    gateway.set_key("forge", KEY)
    link = f"<{upstream.url}/api/items?page=2&access_token={quote_plus(KEY)}>"
    upstream.answer = lambda call: call.reply(
        compress(KEY.encode()), headers={header: encoding, "Link": link}
    )
    answer = gateway.call("GET", "/forge/api/me")
    assert (answer[0], "456789" in f"{answer[1]}{answer[2]}") == (status, False)
    assert status == 502 or answer[1] == "*" * len(KEY)


def test_a_model_server_that_needs_no_key_works_with_none(gateway, upstream, services):
    maker = replace(PRESETS["openai"], api="openai")
    local = {"maker": maker, "local": services["own-openai"], "forge": replace(services["forge"], header="")}
    gateway.declare("acme", [1, 3], local)
    upstream.answer = lambda call: call.reply(b"placeholder")
    own = {"Authorization": "Bearer placeholder"}
    for path in ("/local/v1/responses", "/forge/api/x"):
        assert gateway.call("POST", path, {}, own)[:2] == (200, "placeholder")
        assert upstream.seen.get().headers["Authorization"] is None
    assert (maker.needs_key, local["local"].needs_key) == (True, False)
    upstream.answer = lambda call: call.reply({}, 401)
    answer = gateway.call("POST", "/local/v1/responses", {})
    assert (reason(answer), "kbfleet secret set" in answer[1]) == ((403, "key"), True)
