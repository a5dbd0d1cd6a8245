"""The real task service and real workers on loopback, beside a real keeper."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

from kbnode.tasks import daemon
from kbnode.tasks.places import TaskPlaces
from kbvault.store import state_files
from kbwire.services import GatewayAgent
from kbwire.tasks import folder_name
from kbwire.tasks.description import QueueDescription
from tests.support.keeper import running_keeper, wait_until

AGENTS = (GatewayAgent("alpha", 70001, "127.0.0.1"), GatewayAgent("beta", 70002, "127.0.0.2"))


class LocalNode:
    """A node's task service, with the workspace `lab`. An agent is a source address such as 127.0.0.2."""

    def __init__(self, root, **description):
        self.environment = os.environ | {"KBFLEET_ROOT": str(root)}
        with mock.patch.dict(os.environ, self.environment):
            self.places = places = TaskPlaces("test")
        for folder in (places.descriptions, places.exports, places.queues, places.running):
            folder.mkdir(parents=True)
        for socket_path in (places.socket, places.counts_socket):
            socket_path.parent.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.url, self.folder = f"http://127.0.0.1:{self.port}", places.queues / "kb-lab"
        places.address.write_text(json.dumps({"address": "127.0.0.1", "port": self.port}))
        self.describe(**description)

    def describe(self, name="lab", agents=AGENTS, **changes):
        usual = QueueDescription(name, f"kb-{name}", 1 << 30, tuple(one.name for one in agents), agents)
        self.export(name, agents)
        state_files.replace(
            self.places.descriptions / f"{name}.json", replace(usual, **changes).to_json().encode()
        )

    def export(self, name, agents):
        clients = "".join(f"/data/vaults/{name} {one.address}(rw)\n" for one in agents)
        state_files.replace(self.places.exports / f"kbfleet-{name}.exports", clients.encode())

    def start(self):
        """Run it in a thread, so that a test can change its limits."""
        self._loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()

        def run():
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(daemon.serve(self.places, self._stopping))

        self.places.socket.unlink(missing_ok=True)
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        wait_until(self.places.socket.exists)

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()

    def spawn(self):
        """Run it as a process, which can be killed."""
        self.places.socket.unlink(missing_ok=True)
        process = subprocess.Popen(
            [sys.executable, "-m", "kbnode", "tasks", "serve", "test"], env=self.environment
        )
        wait_until(lambda: self.places.socket.exists() or process.poll() is not None)
        return process

    def call(self, method, path, body=b"", host=1, headers=None):
        """Call as a VM would. Returns the status, and the answer as JSON if it is that."""
        with closing(HTTPConnection("127.0.0.1", self.port, 60, (f"127.0.0.{host}", 0))) as connection:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
            )
            answer = connection.getresponse()
            data = answer.read()
        return answer.status, json.loads(data) if data.startswith(b"{") else data

    def take(self, host=1):
        status, order = self.call("POST", "/take", {"boot": "first"}, host)
        return order if status == 200 else None

    def finish(self, order, host=1, outcome="done", **parts):
        for part, data in parts.items():
            method, query = ("POST", "?offset=0") if part == "log" else ("PUT", "")
            assert self.call(method, f"/tasks/{order['key']}/{part}{query}", data, host)[0] in (200, 204)
        assert self.call("POST", f"/tasks/{order['key']}/end", {"outcome": outcome}, host)[0] == 204


@contextmanager
def local_node(site=None, **description):
    """`site` is the keeper whose `tasks` and `vaults` then reach this node. It is not started yet."""
    with tempfile.TemporaryDirectory(prefix="kb-") as root:  # short, for the sockets' paths
        node = LocalNode(Path(root), **description)
        if site:
            site.shell.places, site.node = node.places, node
        yield node


@contextmanager
def running_site(folder, keeper=None, **description):
    """A keeper that knows this user as `alpha`, with the task service as its `node`."""
    agents = [{"name": "alpha", "uid": os.geteuid()}, {"name": "beta", "uid": 61002}]
    with ExitStack() as stack:
        site = stack.enter_context(running_keeper(folder, agents=agents, **keeper or {}))
        node = stack.enter_context(local_node(site, **description))
        node.start()
        stack.callback(node.stop)
        yield site


class LocalAgent:
    """The VM of `alpha`, on which a worker is started for each task."""

    def __init__(self, folder, site, settings, **environment):
        self.home, self.records, self.site = folder / "home", folder / "records", site
        for made in (self.home, self.records):
            made.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "KB_VAULT": str(site.root),
            "KB_PROGRAM": str(folder / "program.json"),
            **environment,
        }
        self.ready = folder / "ready"
        self.declare(settings)

    def kb(self, *arguments):
        return subprocess.Popen([Path(sys.executable).with_name("kb"), *arguments], env=self.environment)

    @contextmanager
    def service(self):
        """The resident service, which a hook needs. A busy machine must not make the hook give up."""
        with tempfile.TemporaryDirectory() as short_path:
            self.environment |= {"KB_SOCKET": f"{short_path}/kb.sock", "KB_REMINDER_MS": "9000"}
            with self.kb("service") as process:
                try:
                    wait_until(lambda: os.path.exists(self.environment["KB_SOCKET"]), 60)
                    assert self.kb("probe").wait() == 0
                    yield process
                finally:
                    process.kill()

    def declare(self, settings):
        Path(self.environment["KB_PROGRAM"]).write_text(replace(settings, queue=self.site.node.url).to_json())
        self.ready.touch()

    def folder(self, task_id):
        return self.records / folder_name(task_id)

    def work(self):
        return self.kb("program", "work", "--records", self.records)

    def start(self, task_id, prompt, timeout=600, **options):
        """Queue a task, and return the worker that does it."""
        self.site.tasks.run(
            "lab", "alpha", prompt, detach=True, task_id=task_id, timeout=f"{timeout}s", **options
        )
        return self.work()

    def ended(self, task_id):
        return self.site.tasks.wait("lab", task_id)

    def run(self, task_id, *arguments, **options):
        assert self.start(task_id, *arguments, **options).wait() == 0
        print((self.folder(task_id) / "log").read_text()[-6000:])
        return self.ended(task_id)
