"""A real keeper on temporary folders, and the operator's API joined to it."""

import os
import secrets
import shutil
import socket
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from kbfleet.config.load import parse_fleet
from kbfleet.machines.ssh import Result
from kbfleet.tasks import AgentTasks
from kbfleet.vaults import Vaults
from kbfleet.vaults.keeper_client import result_of
from kbnode.keeper import relay
from kbnode.keeper.sandbox.daemon import running
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbnode.tasks import relay as task_relay
from kbvault.errors import OperationFailed
from kbvault.store import spool
from kbwire.codec import encode_failure, encode_request
from kbwire.keeper.messages import GetStatus
from tests.support.fleet_text import fleet_text

QUICK = Timings(quiet=0.05, overdue=0.2, commit=0.2, lock=0.3)
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKwqv1Y0dyjyGJ3BDZkpmbmTYjGtW1RcLKKSe0yPQTsB alice@laptop"
# Only root can make files as other users, so otherwise alpha is whoever runs the tests.
IS_ROOT = os.geteuid() == 0
UIDS = {"alpha": 61001 if IS_ROOT else os.geteuid(), "beta": 61002}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def workspace_data(folder, name="lab", **changes):
    (folder / "vault").mkdir(parents=True, exist_ok=True)
    return {
        "version": 1,
        "fleet": "test",
        "workspace": name,
        "vault": str(folder / "vault"),
        "state": str(folder / "state"),
        "vault_size": 2**30,
        "history_size": 2**30,
        "quarantine_size": 2**26,
        "uid": os.geteuid(),
        "gid": os.getegid(),
        "agents": [{"name": agent, "uid": uid} for agent, uid in UIDS.items()],
        "people": [{"name": "alice", "key": KEY}],
        **changes,
    }


class SocketShell:
    """Does what `kb keeper call` and `kb tasks call` do over SSH, with no new Python for each request."""

    places = None  # of the task service, if there is one

    def run(self, argv, *, input=b"", timeout=120, check=True):
        sink = BytesIO()
        self.stream(argv, BytesIO(input), sink)
        return Result(0, sink.getvalue(), "")

    def stream(self, argv, source=None, sink=None, person=None):
        if argv[3] != "task_call":
            assert argv[:3] == ["/usr/local/bin/kb", "keeper", "call"]
            connection = relay.connect(*argv[3:], person)
        elif self.places and (self.places.address.parent / argv[4].split("/", 5)[5]).exists():
            try:
                connection = task_relay.connect(self.places, argv[6])
            except OperationFailed as error:
                sink.write(encode_failure(error, error.hint))
                return Result(0, b"", "")
        else:
            sink.write(b"no queue\n")
            return Result(0, b"", "")
        with connection, connection.makefile("rb") as reader:

            def send():
                with suppress(OSError):
                    while piece := source.read(1 << 16):
                        connection.sendall(piece)
                    connection.shutdown(socket.SHUT_WR)

            sender = threading.Thread(target=send)
            sender.start()
            with suppress(ConnectionResetError):
                while chunk := reader.read1():
                    sink.write(chunk)
            sender.join()
        return Result(0, b"", "")


def ask(request, line=None, person=None, workspace="lab"):
    """With `line`, that is sent in place of the request's own release and arguments."""
    argv, reply = ["/usr/local/bin/kb", "keeper", "call", workspace, request.operation], BytesIO()
    SocketShell().stream(argv, BytesIO(line or encode_request(request)), reply, person=person)
    return result_of(request, reply.getvalue())


@cache
def small_fleet():
    workspaces = "workspaces:\n  lab: {agents: [alpha, beta], services: [forge]}\n"
    forge = "services:\n  forge: {url: 'http://127.0.0.1:1', header: none, paths: /*}\n"
    return parse_fleet(fleet_text(forge + workspaces, name="test"), Path("/fleet.yml"))


def tasks_through(shell, guest=None):
    machines = SimpleNamespace(node=lambda _name: SimpleNamespace(shell=shell))
    return AgentTasks(small_fleet, lambda: machines, lambda _workspace: shell, guest)


class Site:
    def __init__(self, keeper):
        self.keeper = keeper
        self.name = keeper.workspace.name
        self.root = keeper.workspace.vault
        self.state = keeper.workspace.state
        self.shell = SocketShell()
        self.vaults = Vaults(lambda _workspace: self.shell, lambda: "test")
        self.tasks = tasks_through(self.shell)

    def write(self, path, content, agent="alpha"):
        """Write a note as an agent, and wait until the history has it."""
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        self.keeper.watcher.drain()
        self.put(path, content, agent)
        self.keeper.guard.catch_up()

    def put(self, path, content, agent="alpha"):
        """As an agent's server does: a new file under the agent's uid, renamed into place."""
        target = self.root / path
        temporary = target.with_name(f".kb-tmp-{secrets.token_hex(8)}")
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        self.give(temporary, agent)
        temporary.replace(target)

    def give(self, path, agent):
        if IS_ROOT:
            os.chown(path, UIDS[agent], -1)
        else:
            # The kernel's stamp cannot be faked, so the keeper's list of uids is turned round instead.
            agents = [
                replace(a, uid=os.geteuid() if a.name == agent else -1) for a in self.keeper.workspace.agents
            ]
            object.__setattr__(self.keeper.workspace, "agents", tuple(agents))

    def spool(self, agent, session, *events):
        """Each event is a name, or a name with a dictionary of fields."""
        path = self.root / ".kb/spool" / f"{session:016x}.jsonl"
        pairs = [(event, {}) if isinstance(event, str) else event for event in events]
        lines = [
            spool.SpoolRecord(event, time.time(), "any name", **fields).to_line() for event, fields in pairs
        ]
        # Held back until the file has its owner, which an NFS server gives from the start.
        with self.keeper.usage._lock:
            with path.open("ab") as file:
                file.write(b"".join(lines))
            self.give(path, agent)
            self.keeper.usage.collect()

    def notes(self):
        return {
            str(path.relative_to(self.root)): path.read_bytes()
            for path in self.root.glob("[!._]*/**/*.md")
            if path.is_file()
        } | {path.name: path.read_bytes() for path in self.root.glob("*.md") if path.is_file()}

    def quarantined(self):
        return {item.path: item for item in self.vaults.quarantine(self.name)}

    def authors(self, path):
        """Oldest first."""
        return [(version.author, version.evidence) for version in self.vaults.log(self.name, path)][::-1]

    def status(self):
        return ask(GetStatus(), workspace=self.name)


@contextmanager
def socket_folder():
    """Short, since a socket's path cannot pass 107 bytes."""
    if "KB_KEEPER_RUN" in os.environ:
        yield
        return
    folder = tempfile.mkdtemp(prefix="kb-")
    try:
        with mock.patch.dict(os.environ, KB_KEEPER_RUN=folder):
            yield
    finally:
        shutil.rmtree(folder)


@contextmanager
def running_keeper(folder, timings=None, **changes):
    """`timings` holds changes to QUICK; `changes`, to the workspace's file."""
    workspace = Workspace.from_dict(workspace_data(folder, **changes))
    with socket_folder(), running(workspace, replace(QUICK, **timings or {})) as keeper:
        keeper.guard.catch_up()
        yield Site(keeper)
    assert not keeper.threads.crashed
