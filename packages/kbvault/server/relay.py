"""`kb serve` where a service runs: pass lines to its socket and back, and hide its restarts from the client.

One of these lives as long as each agent session, so it imports next to nothing.
"""

import json
import os
import select
import socket
import time

from kbvault.server import wire
from kbvault.store.locations import Locations, is_probe

_RETURN_SECONDS = 15.0  # for a stopped service to listen again
_GREETING_SECONDS = 60.0  # it listens at once, but imports for a long time on an emulated machine
_DRAIN_SECONDS = 45.0
_REPLAY_ID = "kbvault-replayed-handshake"
_INTERRUPTED = (
    "The vault service stopped during this call, so the change may or may not have been made. "
    "It is whole either way: read the note, then retry if need be."
)


def connect(config: Locations, greeting: bytes) -> socket.socket | None:
    """Connect to the service. Returns None if none takes this vault at the socket."""
    service = socket.socket(socket.AF_UNIX)
    try:
        service.settimeout(_GREETING_SECONDS)
        service.connect(config.socket)
        service.sendall(greeting)
        if service.recv(len(wire.ACCEPTED)) == wire.ACCEPTED:
            return service
    except OSError:
        pass
    service.close()
    return None


def relay(config: Locations) -> bool:
    """Serve one client to its end. False, with nothing read, if there is no service."""
    greeting = wire.greeting(config.vault, os.urandom(8).hex(), is_probe())
    service = connect(config, greeting) if config.socket else None
    if service is not None:
        _Relay(config, greeting, service).run()
    return service is not None


class _Relay:
    def __init__(self, config: Locations, greeting: bytes, service: socket.socket) -> None:
        self._config, self._greeting, self._service = config, greeting, service
        self._pending = wire.OpenRequests()
        self._begun: set[object] = set()
        self._handshake: dict[str, object] | None = None
        self._is_modern = self._has_own_service = False
        self._from_client, self._from_service = wire.LineBuffer(), wire.LineBuffer()
        self._to_service = bytearray()
        service.setblocking(False)

    def run(self) -> None:
        """Once the client has closed its end, only for as long as answers are owed."""
        leave_at = None
        while leave_at is None or (self._pending.requests and time.monotonic() < leave_at):
            sources: list[int | socket.socket] = [self._service] if leave_at else [self._service, 0]
            sinks = [self._service] if self._to_service else []
            readable = select.select(sources, sinks, [], 1 if leave_at else None)[0]
            if 0 in readable and not self._read_client():
                leave_at = time.monotonic() + _DRAIN_SECONDS
            if self._to_service:
                self._write_service()
            if self._service in readable and not self._read_service():
                self._reconnect()

    def _read_client(self) -> bool:
        data = os.read(0, 65536)
        for line in self._from_client.feed(data or b"\n"):
            if isinstance(message := wire.read_request(line), bytes):
                wire.write_all(1, message)
            else:
                self._pending.asked(message, line)
                self._note_opening(message)
                self._to_service += line
        return bool(data)

    def _note_opening(self, message: dict[str, object]) -> None:
        """A client's first request decides the protocol style; only the older one has a handshake."""
        if self._is_modern or self._handshake or type(message.get("id")) not in (str, int):
            return
        if message.get("method") == "initialize":
            self._handshake = message
        else:
            self._is_modern = b"io.modelcontextprotocol/protocolVersion" in wire.line_of(message)

    def _write_service(self) -> None:
        try:
            del self._to_service[: self._service.send(self._to_service)]
        except BlockingIOError:
            pass
        except OSError:
            self._to_service.clear()  # reading finds the end, after whatever the service last said

    def _read_service(self) -> bool:
        try:
            data = self._service.recv(65536)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        for line in self._from_service.feed(data):
            if line.startswith(wire.BEGUN):
                self._begun.add(json.loads(line[len(wire.BEGUN) :]))
            elif self._pending.answered(line).get("id") != _REPLAY_ID:
                wire.write_all(1, line)
        self._begun.intersection_update(self._pending.requests)
        return bool(data)

    def _reconnect(self) -> None:
        self._service.close()
        for request_id in self._begun.intersection(self._pending.requests):
            del self._pending.requests[request_id]
            result: dict[str, object] = {"content": [{"type": "text", "text": _INTERRUPTED}], "isError": True}
            result |= {"resultType": "complete"} if self._is_modern else {}
            wire.write_all(1, wire.line_of({"jsonrpc": "2.0", "id": request_id, "result": result}))
        self._begun.clear()
        self._service = self._next_service()
        self._service.setblocking(False)
        self._from_service = wire.LineBuffer()
        self._to_service.clear()
        if self._handshake and self._handshake["id"] not in self._pending.requests:
            self._to_service += wire.line_of({**self._handshake, "id": _REPLAY_ID})
            self._to_service += wire.line_of({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self._to_service += b"".join(self._pending.requests.values())

    def _next_service(self) -> socket.socket:
        deadline = time.monotonic() + _RETURN_SECONDS
        while time.monotonic() < deadline:
            if service := connect(self._config, self._greeting):
                return service
            time.sleep(0.1)
        return self._private_service()

    def _private_service(self) -> socket.socket:
        """The service is not coming back: a child process serves this one session."""
        if self._has_own_service:
            raise SystemExit("kb: the vault server keeps stopping. Its last error is above.")
        self._has_own_service = True
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            ours.close()
            os.dup2(2, 1)
            try:
                from kbvault.server.service import serve_socket

                serve_socket(self._config, theirs)
            finally:
                os._exit(0)
        theirs.close()
        ours.sendall(self._greeting)
        ours.recv(len(wire.ACCEPTED))
        return ours
