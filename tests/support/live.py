"""Fixtures for tests on a running fleet: the one that KBFLEET_FILE names."""

import os
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from kbfleet import Fleet
from kbfleet.config.edit import set_value
from kbfleet.engine.connections import Connector
from kbfleet.errors import KbfleetError
from kbfleet.machines.mcp import as_agent


@dataclass
class Machine:
    """An agent's VM, or with no `guest` the node that holds a vault."""

    shell: object
    guest: object = None
    key: str = ""
    address: str = ""

    @property
    def workspace(self):
        return self.key.partition("/")[0]

    def run(self, script, *, check=True, agent=False, timeout=120):
        command = ["bash", "-c", script]
        return self.shell.run(as_agent(*command) if agent else command, check=check, timeout=timeout)

    def out(self, script, **options):
        return self.run(script, **options).stdout.decode().strip()

    def succeeds(self, script, **options):
        return self.run(script, check=False, **options).status == 0

    def call(self, tool, **arguments):
        with self.guest.mcp() as session:
            return session.call(tool, **arguments)


def declare(fleet, settings):
    """Set dotted keys in the fleet's file."""
    text = fleet.path.read_text()
    for dotted, value in settings.items():
        text = set_value(text, dotted.split("."), value)
    fleet.path.write_text(text)


def eventually(look, seconds=120, every=1):
    """The first true value. A machine that does not answer yet counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := look():
                return value
        except KbfleetError as error:
            value = error
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(every)


@contextmanager
def appending(machines, path):
    """Gives the lines whose write has been acknowledged so far."""
    acknowledged, stop = [], threading.Event()

    def append(machine):
        number = 0
        while not stop.is_set():
            try:
                with machine.guest.mcp() as session:
                    while not stop.wait(0.2):
                        number += 1
                        line = f"- {machine.key} {number}"
                        result = session.call("write_note", path=path, content=line, mode="append")
                        if not result.is_error and not result.text.startswith("Not"):
                            acknowledged.append(line)
            except KbfleetError:
                stop.wait(2)

    writers = [threading.Thread(target=append, args=(machine,), daemon=True) for machine in machines]
    for writer in writers:
        writer.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        for machine in machines:
            machine.guest.close()
        for writer in writers:
            writer.join()


@pytest.fixture(scope="session")
def fleet():
    if "KBFLEET_FILE" not in os.environ:
        pytest.fail("These tests need a running fleet: use `scripts/test --lab`, or set KBFLEET_FILE.")
    with Fleet.open(os.environ["KBFLEET_FILE"]) as opened:
        yield opened


@pytest.fixture(scope="session")
def proxmox(fleet):
    """The API, with the fleet's own token."""
    with Connector().connect(fleet.config) as session:
        yield session.api


@pytest.fixture(scope="session")
def cast(fleet):
    """Two agents of one workspace, and one of another."""
    teams = {name: sorted(declared.agents) for name, declared in sorted(fleet.config.workspaces.items())}
    home = next(name for name, agents in teams.items() if len(agents) > 1)
    away = next(name for name, agents in teams.items() if agents and name != home)
    return f"{home}/{teams[home][0]}", f"{home}/{teams[home][1]}", f"{away}/{teams[away][0]}"


@pytest.fixture(scope="session")
def connect(fleet):
    with ExitStack() as stack:

        def machine(key):
            guest = stack.enter_context(fleet.guest(key))
            return Machine(guest.shell, guest, key, fleet.state().agent(key).address)

        yield machine


@pytest.fixture(scope="session")
def alice(connect, cast):
    return connect(cast[0])


@pytest.fixture(scope="session")
def bob(connect, cast):
    return connect(cast[1])


@pytest.fixture(scope="session")
def carol(connect, cast):
    """The agent of the other workspace."""
    return connect(cast[2])


@pytest.fixture(scope="session")
def node(fleet, alice):
    state = fleet.state()
    return Machine(fleet.host_of(alice.workspace), address=state.nodes[state.node_of(alice.key)].nfs_address)


@pytest.fixture
def word():
    """One that no note holds yet."""
    return "w" + uuid.uuid4().hex[:10]


def vm_path(fleet, key):
    state = fleet.state()
    return f"/nodes/{state.node_of(key)}/qemu/{state.agent(key).vmid}"
