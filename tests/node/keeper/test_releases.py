"""A keeper and a caller of different releases do nothing, and say which of them to upgrade."""

import json
from io import BytesIO

import pytest

import kbwire
from kbfleet.vaults.keeper_client import KeeperOfOtherRelease, result_of
from kbwire.codec import encode_request, parse_object
from kbwire.errors import OtherRelease, Refused
from kbwire.keeper import messages as m
from kbwire.release import check_keeper
from tests.support.keeper import SocketShell

THIS_COMPUTER, THE_KEEPER = "upgrade kbfleet on this computer", "upgrade the keeper"
NEW_NOTE = b'{"changes": [{"path": "a.md", "base": null, "content": "eA=="}]}\n'


def raw_reply(operation, sent, person=None):
    reply = BytesIO()
    SocketShell().stream(
        ["/usr/local/bin/kb", "keeper", "call", "lab", operation], BytesIO(sent), reply, person=person
    )
    return json.loads(reply.getvalue().partition(b"\n")[0])


def test_a_keeper_refuses_a_caller_of_another_release(site):
    callers = [
        (b"", "0.1.0", THIS_COMPUTER),
        (b"kbfleet 0.1.9\n", "0.1.9", THIS_COMPUTER),
        (b"kbfleet 99.0.0\n", "99.0.0", THE_KEEPER),
    ]
    for greeting, release, advice in callers:
        for person in (None, "alice"):
            error = raw_reply("submit", greeting + NEW_NOTE, person)["error"]
            assert advice in error and release in error and kbwire.__version__ in error
        assert advice in raw_reply("quarantine", greeting)["error"]
        assert raw_reply("backup", greeting)["result"]["size"]
    assert site.notes() == {}


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ({"result": []}, THE_KEEPER),
        ({"error": "The request is not a line of JSON.", "hint": "", "refused": True}, THE_KEEPER),
        ({"release": "0.1.9", "error": "This keeper cannot do it.", "hint": "", "refused": True}, THE_KEEPER),
        ({"release": "99.0.0", "result": "of another shape"}, THIS_COMPUTER),
    ],
)
def test_a_caller_refuses_a_keeper_of_another_release(reply, advice):
    with pytest.raises(KeeperOfOtherRelease, match=advice):
        result_of(m.ListQuarantine(), json.dumps(reply).encode())


def test_a_keeper_that_knows_of_no_releases_cannot_act_on_a_request_but_gives_a_backup():
    with pytest.raises(Refused):
        parse_object(BytesIO(encode_request(m.Prune(0))).readline())
    assert result_of(m.TakeBackup(), b'{"result": {"size": 10240}}\n') == m.Body(10240)


@pytest.mark.parametrize(
    ("older", "newer"),
    [("0.9.0", "0.10.0"), ("0.3.0rc1", "0.3.0"), ("0.3.0", "0.3.1.dev1"), ("0.3", "0.3.1")],
)
def test_the_older_side_is_the_one_to_upgrade(older, newer, monkeypatch):
    for caller, keeper, advice in ((older, newer, THIS_COMPUTER), (newer, older, THE_KEEPER)):
        monkeypatch.setattr(kbwire, "__version__", caller)
        with pytest.raises(OtherRelease, match=advice):
            check_keeper(keeper)
