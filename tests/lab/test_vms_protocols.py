"""The lab's DNS server, and its end of the guest agent's channel."""

import random
import socket
from pathlib import Path

import pytest

from kblab.backend import BackendError
from kblab.vms import addresses, dns, machine
from kblab.vms.channel import Channel

HEADER = bytes.fromhex("abcd 0100 0001 0000 0000 0000")
TYPE_A, TYPE_AAAA = b"\0\1\0\1", b"\0\x1c\0\1"


def test_a_known_name_resolves_in_any_letter_case():
    reply = dns.answer(HEADER + b"\3DEB\3lab\4test\0" + TYPE_A)
    assert reply[:8] == bytes.fromhex("abcd 8580 0001 0001")
    assert socket.inet_ntoa(reply[-4:]) == addresses.WEB


def test_no_ipv6_address_is_not_the_same_as_no_such_name():
    assert dns.answer(HEADER + b"\3deb\3lab\4test\0" + TYPE_AAAA)[2:8] == bytes.fromhex("8580 0001 0000")
    assert dns.answer(HEADER + b"\5other\4test\0" + TYPE_A)[2:8] == bytes.fromhex("8583 0001 0000")


def test_noise_never_gets_an_address():
    chance = random.Random(2)
    for _ in range(500):
        reply = dns.answer(bytes(chance.randrange(6) for _ in range(chance.randrange(30))))
        assert reply is None or reply[6:8] == b"\0\0"


@pytest.fixture
def link():
    ours, guest = socket.socketpair()
    with ours, guest:
        yield Channel(ours, reset=b"\xff"), guest


def test_a_late_reply_is_not_taken_for_the_next_one(link):
    channel, guest = link
    with pytest.raises(TimeoutError):
        channel.execute("guest-ping", {}, 0.05)
    guest.sendall(b'\xff junk\n[1]\n{"return": "late", "id": 0}\n{"return": "fresh", "id": 1}\n')
    assert channel.execute("guest-info", {}, 60) == "fresh"


def test_the_guests_error_text_is_passed_on(link):
    channel, guest = link
    guest.sendall(b'{"error": {"class": "GenericError", "desc": "no such file"}, "id": 0}\n')
    with pytest.raises(BackendError, match=r"^no such file$"):
        channel.execute("guest-file-open", {"path": "/x"}, 60)


def test_kvm_is_not_looked_for_without_the_cpu_flag(monkeypatch):
    monkeypatch.setattr(Path, "read_text", lambda _: "flags : fpu sse2 svm_lock hypervisor")
    monkeypatch.setattr(machine.os, "access", lambda *_: True)
    assert not machine.has_kvm()
