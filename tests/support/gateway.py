"""The real gateway as a process on loopback, where an agent is a source address such as 127.0.0.2."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from kblab.model.server import ModelServer
from kbvault.api.services import GatewayAgent, GatewayWorkspace
from tests.support.keeper import wait_until


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def scripted_model():
    with serving(ModelServer(("127.0.0.1", 0))) as server:
        yield f"http://127.0.0.1:{server.server_address[1]}"


class GatewayProcess:
    def __init__(self, folder):
        self.settings, self.state, self.exports = (folder / name for name in ("settings", "usage", "exports"))
        for made in (self.settings / "gateway", self.settings / "keys", self.state, self.exports):
            made.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "gateway.log"
        (self.settings / "gateway.json").write_text(json.dumps({"address": "127.0.0.1", "port": self.port}))

    def __enter__(self):
        command = [sys.executable, "-m", "kbvault", "gateway", self.settings, self.state]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*command, "--exports", self.exports], stdout=log, stderr=log)
        wait_until(self._is_listening)
        return self

    def __exit__(self, *error):
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()

    def declare(self, workspace, hosts, services, budget=None, restricted=True):
        """`hosts` are the last numbers of its agents' addresses. Returns once the gateway has read it."""
        agents = tuple(GatewayAgent(f"agent-{host}", 70000 + host, f"127.0.0.{host}") for host in hosts)
        draft = self.settings / "draft"
        draft.write_text(
            GatewayWorkspace(workspace, f"kb-{workspace}", agents, services, budget, restricted).to_json()
        )
        draft.replace(self.settings / "gateway" / f"{workspace}.json")
        self.export(workspace, hosts)
        wait_until(lambda: self.call("OPTIONS", f"/{[*services][-1]}/", host=hosts[-1])[0] == 204)

    def export(self, workspace, hosts):
        clients = "".join(f"/data/vaults/{workspace} 127.0.0.{host}(rw)\n" for host in hosts)
        (self.exports / f"kbfleet-{workspace}.exports").write_text(clients)

    def set_key(self, name, key):
        (self.settings / "keys" / name).write_text(key)

    def send(self, method, path, body=None, headers=None, host=1):
        connection = HTTPConnection("127.0.0.1", self.port, 60, (f"127.0.0.{host}", 0))
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection

    def call(self, *arguments, **options):
        with closing(self.send(*arguments, **options)) as connection:
            answer = connection.getresponse()
            return answer.status, answer.read().decode(), answer.headers

    def tokens(self, host=1):
        return sum(json.loads(self.call("GET", "/", host=host)[1])["tokens"].values())

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", self.port)) == 0
