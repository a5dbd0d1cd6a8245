import json
import queue
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kbvault.api.services import PRESETS, Upstream
from tests.support.gateway import GatewayProcess, scripted_model, serving


class Recorder(BaseHTTPRequestHandler):
    """Keeps each request, and answers with the status that its path ends in, and with its own headers."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.put((self.command, self.path, headers, body))
        self.send_response(int(self.path[-3:]) if self.path[-3:].isdigit() else 200)
        self.send_header("Set-Cookie", "session=1")
        self.send_header("Location", "/api/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(headers).encode())

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


@pytest.fixture
def recorder():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Recorder)) as server:
        server.seen = queue.Queue()
        yield server


@pytest.fixture
def services(recorder):
    recording = f"http://127.0.0.1:{recorder.server_port}"
    with scripted_model() as url:
        yield {api: replace(preset, url=url, api=api) for api, preset in PRESETS.items()} | {
            "recorded": replace(PRESETS["openai"], url=recording, api="openai"),
            "forge": Upstream(recording, "Authorization: token {secret}", ("/api/*",)),
        }


@pytest.fixture
def gateway(tmp_path, services):
    with GatewayProcess(tmp_path) as process:
        for name in services:
            process.set_key(name, f"lab-key-{name}")
        process.declare("acme", [1, 2], services)
        yield process
