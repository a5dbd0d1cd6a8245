"""The real gateway as a process on loopback, where an agent is a source address such as 127.0.0.2."""

import json
import queue
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kblab.model.server import ModelServer
from kbwire.services import GatewayAgent, GatewayWorkspace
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


class StandIn(ThreadingHTTPServer):
    """An upstream that keeps each call in `seen`, and has `answer(call)` reply to it."""

    request_queue_size = 1024

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), _StandInCall)
        self.url, self.seen = f"http://127.0.0.1:{self.server_port}", queue.Queue()
        self.answer = answer or (lambda call: call.reply({}))

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):  # the gateway hung up
            super().handle_error(*arguments)


class _StandInCall(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            self.body += self.rfile.read(size + 2)[:-2]
        if self.headers["Transfer-Encoding"]:
            self.rfile.readline()
        self.server.seen.put(self)
        self.server.answer(self)

    do_GET = do_DELETE = do_POST

    def reply(self, body=b"", status=200, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Type": "application/json"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def stream(self, *events, headers=None):
        self.reply(headers={"Content-Type": "text/event-stream"} | (headers or {}))
        self.send_events(*events)

    def send_events(self, *events):
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def reason(answer):
    """Return a refusal's status, and the word under which `kbfleet usage` counts it."""
    return answer[0], json.loads(answer[1])["error"]["type"].removeprefix("gateway_")


class GatewayProcess:
    def __init__(self, folder, tasks=None):
        """`tasks` is the `LocalNode` whose tasks it counts."""
        self.tasks = tasks
        self.settings, self.state, self.exports = (folder / name for name in ("settings", "usage", "exports"))
        for made in (self.settings / "gateway", self.settings / "keys", self.state, self.exports):
            made.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "gateway.log"
        (self.settings / "gateway.json").write_text(json.dumps({"address": "127.0.0.1", "port": self.port}))

    def __enter__(self):
        command = [sys.executable, "-m", "kbnode", "gateway", self.settings, self.state]
        with self.log.open("ab") as log:
            options = ["--exports", self.exports, *(["--fleet", "test"] if self.tasks else [])]
            environment = self.tasks.environment if self.tasks else None
            self.process = subprocess.Popen([*command, *options], stdout=log, stderr=log, env=environment)
        wait_until(self._is_listening)
        return self

    def __exit__(self, *error):
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()

    def declare(self, workspace, hosts, services, budget=None, restricted=True, together=None):
        """`hosts` are the last numbers of its agents' addresses. Returns once the gateway has read it."""
        agents = tuple(GatewayAgent(f"agent-{host}", 70000 + host, f"127.0.0.{host}") for host in hosts)
        draft = self.settings / "draft"
        draft.write_text(
            GatewayWorkspace(
                workspace, f"kb-{workspace}", agents, services, budget, restricted, together
            ).to_json()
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

    def models(self):
        """Return what the first agent has used, once the gateway has saved it."""

        def saved():
            days = [json.loads(file.read_text())["agents"]["70001"] for file in self.state.glob("*/*.json")]
            return days and days[0]["tokens"] == self.tokens() and days[0]

        wait_until(saved)
        return saved()["models"]

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", self.port)) == 0
