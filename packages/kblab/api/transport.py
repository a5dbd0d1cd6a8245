"""HTTPS, as pveproxy speaks it."""

import json
import logging
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote

from kblab.api.dispatch import Dispatcher, Request
from kblab.api.errors import ApiError, Hangup, failure
from kblab.api.params import RawParams

log = logging.getLogger(__name__)

PREFIX = "/api2/json"
BODY_LIMIT = 512 << 10
_DRAIN_LIMIT = 8 << 20


def as_text(value: Any) -> str | list[str]:
    """A typed value as a form would carry it."""
    if isinstance(value, list | tuple):
        return [str(item) for item in value]
    return str(int(value) if isinstance(value, bool) else value)


def _parse_form(text: str) -> RawParams:
    fields = parse_qs(text, keep_blank_values=True)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def _parse_json(body: bytes) -> RawParams:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise failure("malformed JSON string")
    return {name: as_text(value) for name, value in fields.items() if value is not None}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "HttpsServer"

    def _serve(self) -> None:
        try:
            data = self.server.dispatcher.serve(self._read_request(), self.headers["Authorization"])
        except Hangup:
            self.close_connection = True
        except ApiError as error:
            self._send_error(error)
        except (ConnectionError, ssl.SSLError):
            raise
        except Exception as error:
            log.exception("%s %s crashed", self.command, self.path)
            self.server.first_crash = self.server.first_crash or error
            self._send_error(failure(f"the lab failed: {error!r}"))
        else:
            self._send(200, "OK", {"data": data})

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def _read_request(self) -> Request:
        target, _, query = self.path.partition("?")
        body = self._read_body()
        if not target.startswith(f"{PREFIX}/"):
            raise failure(f"no such file '{target}'")
        if not body:
            params = _parse_form(query)
        elif self.headers.get_content_type() == "application/json":
            params = {**_parse_form(query), **_parse_json(body)}
        else:
            params = {**_parse_form(query), **_parse_form(body.decode(errors="replace"))}
        return Request(self.command, unquote(target.removeprefix(PREFIX)).rstrip("/"), params)

    def _read_body(self) -> bytes:
        if self.headers["Transfer-Encoding"]:
            raise ApiError(501, "chunked transfer encoding not supported")
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or len(length) > 18:
            raise ApiError(400, "bad request")
        # Closing on unread data would reset the connection before the client sees the refusal.
        body = self.rfile.read(min(int(length), _DRAIN_LIMIT))
        if len(body) > BODY_LIMIT:
            raise ApiError(501, "for data too large")
        if len(body) < int(length):
            raise Hangup
        if body and self.command in ("GET", "DELETE"):
            raise ApiError(501, f"Unexpected content for method '{self.command}'")
        return body

    def _send_error(self, error: ApiError) -> None:
        body: dict[str, Any] = {"data": None, "message": f"{error.reason}\n"}
        if error.errors:
            body["errors"] = error.errors
        self.close_connection = True
        from_proxy = error.status in (401, 595, 596)
        self._send(error.status, error.reason, None if from_proxy else body)

    def _send(self, status: int, reason: str, body: dict[str, Any] | None) -> None:
        content = b"" if body is None else json.dumps(body).encode()
        first_line = (reason.splitlines() or [""])[0]
        head = [f"HTTP/1.1 {status} {first_line}", "Server: pve-api-daemon/3.0"]
        head.append(f"Content-Length: {len(content)}")
        head.append(f"Connection: {'close' if self.close_connection else 'Keep-Alive'}")
        if content:
            head.append("Content-Type: application/json;charset=UTF-8")
        self.wfile.write("\r\n".join([*head, "", ""]).encode(errors="replace") + content)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)


class HttpsServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, context: ssl.SSLContext, dispatcher: Dispatcher) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.dispatcher = dispatcher
        self.first_crash: Exception | None = None
        self._context = context
        self._connections: set[socket.socket] = set()
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="kblab-api", daemon=True)

    def start(self) -> None:
        self._acceptor.start()

    def close(self) -> None:
        """Unlike `shutdown`, this does not wait out a polling interval."""
        self._closing.set()
        _disconnect(self.socket)
        if self._acceptor.is_alive():
            self._acceptor.join()
        self.socket.close()
        for connection in list(self._connections):
            _disconnect(connection)

    def _accept(self) -> None:
        while not self._closing.is_set():
            try:
                plain, address = self.get_request()
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection = self._context.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
            except OSError:
                self._closing.wait(0.01)
                continue
            self._connections.add(connection)
            self.process_request(connection, address)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):  # the client left, or did not like the certificate
                request.do_handshake()
                super().finish_request(request, client_address)
        finally:
            self._connections.discard(request)


def _disconnect(connection: socket.socket) -> None:
    with suppress(OSError):
        # Below the TLS layer, whose own shutdown would pull its state from under the reading thread.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
