"""Serves the scripted model, and the tracker beside it. It takes only keys that start with KEY_PREFIX."""

import hashlib
import json
import re
import socketserver
import ssl
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from kblab.model import tracker
from kblab.model.events import EVENTS_BY_PATH_END
from kblab.model.script import Turn, next_turn

KEY_PREFIX = "lab-key-"
# For the programs with no default, since a program chooses what to send by its model's name.
CURRENT_MODELS = {"anthropic": "claude-opus-5-6", "openai": "gpt-6.3-astra"}


def key_label(key: str) -> str:
    """Return the `request-id` of the calls made with a key, by which a test can tell which one arrived."""
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def _needs_responses(request: dict[str, Any]) -> bool:
    """OpenAI's models since GPT-5.6 take tools on chat completions only with their reasoning turned off."""
    is_current = re.match(r"gpt-(5\.[6-9]|[6-9])", str(request.get("model")))
    return bool(is_current and request.get("tools") and request.get("reasoning_effort") != "none")


class ModelServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, address: tuple[str, int], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(address, _ModelHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def admits(self, key: str) -> bool:
        return key.startswith(KEY_PREFIX)

    def turn(self, request: dict[str, Any]) -> Turn:
        return next_turn(request)


class _ModelHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ModelServer

    def handle(self) -> None:
        with suppress(OSError):  # a caller that hangs up, or distrusts the certificate
            super().handle()

    def do_POST(self) -> None:
        body, path = self.rfile.read(int(self.headers["Content-Length"])), self.path.partition("?")[0]
        named = (self.headers.get(name) for name in ("x-api-key", "x-goog-api-key", "authorization"))
        key = next(filter(None, named), "").removeprefix("Bearer ")
        streamed = path.replace(":generateContent", ":streamGenerateContent")
        events = next((events for end, events in EVENTS_BY_PATH_END.items() if streamed.endswith(end)), None)
        if path == tracker.PATH and self.server.admits(key):
            self._track(json.loads(body), key_label(key))
        elif events is None or not self.server.admits(key):
            self._refuse(401 if events or path == tracker.PATH else 404)
        elif path.endswith("/chat/completions") and _needs_responses(json.loads(body)):
            self._refuse(400, "Function tools are not supported for this model here. Use /v1/responses.")
        elif (turn := self.server.turn(request := json.loads(body))).status != 200:
            self._refuse(turn.status)
        else:
            reply = events(turn.reply, turn.input_tokens or len(body) // 4, request)
            if path != streamed:  # Gemini's whole answer is the one event of its stream
                self._send(200, reply[0])
            else:
                self._stream(reply, turn.seconds, key_label(key))

    def do_GET(self) -> None:
        """405 tells an MCP client that there is no stream to listen to."""
        self._refuse(405 if self.path == tracker.PATH else 501)

    def _track(self, message: dict[str, Any], label: str) -> None:
        if "id" in message:
            self._send(200, tracker.reply_to(message, label))
        else:
            self.send_response(202)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def _stream(self, events: list[dict[str, Any]], seconds: float, label: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("request-id", label)
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            time.sleep(seconds / len(events))
        self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, status: int, message: str = "") -> None:
        error = {"type": "invalid_request_error", "code": status}
        self._send(
            status, {"type": "error", "error": error | {"message": message or f"Scripted failure {status}."}}
        )

    def _send(self, status: int, answer: dict[str, Any]) -> None:
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the calls out of the lab's log."""
