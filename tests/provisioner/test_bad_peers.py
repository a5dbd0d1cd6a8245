"""Machines that break the protocol, or let go of the lock. Each is a stand-in made here."""

import getpass
import socket
import struct
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kbfleet.ansible import pack
from kbfleet.errors import CommandError, SshError
from kbfleet.machines import mcp
from kbfleet.machines.node import NodeMachine
from kbfleet.machines.ssh.connection import SshConnection
from kbfleet.machines.ssh.target import Target
from kbfleet.util.clock import Clock
from kbvault import mcp_client as client

EMPTY_PACKET = struct.pack(">IB", 12, 11) + bytes(11)


def test_a_malformed_ssh_packet_is_an_ordinary_error():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as peer:
                peer.sendall(b"SSH-2.0-broken\r\n" + EMPTY_PACKET)
                while peer.recv(4096):
                    pass

        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(SshError, match=r"No root SSH to the guest.*index out of range"):
            SshConnection(Target("the guest", *server.getsockname(), [], None), patience=4).run(["true"])


def test_a_trickle_of_notifications_does_not_extend_the_wait(monkeypatch):
    """The server sends one just before each read would time out, on a clock that only that moves."""
    clock = SimpleNamespace(now=0.0)

    def trickle(timeout):
        clock.now += timeout - 1
        return '{"method": "notifications/message"}'

    monkeypatch.setattr(client, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with pytest.raises(CommandError, match="no usable answer"):
        mcp.mcp_session(Mock(read_line=trickle)).call("list_notes")
    assert clock.now <= 2 * client.ANSWER_SECONDS


class LockShell:
    """A connection, and the lock's script on it."""

    def __init__(self):
        self.command, self.closed, self.ended = [], threading.Event(), threading.Event()

    def start(self, command):
        self.command = command
        return Mock(read_line=self._read_line, close=self.ended.set)

    def _read_line(self, _timeout):
        self.ended.wait()
        raise CommandError("It ended.")

    @contextmanager
    def unbroken(self):
        yield

    def close(self):
        self.closed.set()


def test_a_lock_that_the_node_has_let_go_closes_the_connection():
    shell = LockShell()
    with NodeMachine(shell, "studio", Clock()).locks():
        assert not shell.closed.is_set()
        shell.ended.set()
        assert shell.closed.wait(60)


def test_a_lock_given_back_leaves_the_connection_open():
    shell, before = LockShell(), set(threading.enumerate())
    with NodeMachine(shell, "studio", Clock()).locks():
        started = set(threading.enumerate()) - before
    for thread in started:
        thread.join(60)
    assert not shell.closed.is_set()


def test_a_user_with_no_name_can_take_the_lock(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", Mock(side_effect=KeyError))
    shell = LockShell()
    with NodeMachine(shell, "studio", Clock()).locks():
        assert shell.command[-1].partition("@")[0].isdigit()


@pytest.mark.parametrize("answer", [("../3.13", "x86_64"), ("3.13", "--offline"), ("3.13", "a/b")])
def test_what_a_vm_says_of_its_python_is_checked(monkeypatch, capsys, answer):
    monkeypatch.setattr("sys.argv", ["pack", "--", "package", "guest", *answer])
    with pytest.raises(SystemExit):
        pack.main()
    assert "no usable Python version" in capsys.readouterr().err
