"""`kb probe`: one MCP call to the service, which succeeds only against the mounted vault."""

import os
import socket

from kbvault.errors import Unavailable
from kbvault.mcp_client import McpClient
from kbvault.server import wire
from kbvault.server.relay import connect
from kbvault.store.locations import Locations


class _SocketLines:
    def __init__(self, service: socket.socket) -> None:
        self._service = service
        self._answers = service.makefile("rb")

    def send_line(self, line: str) -> None:
        self._service.sendall(line.encode() + b"\n")

    def read_line(self, timeout: float) -> str:
        self._service.settimeout(timeout)
        if line := self._answers.readline():
            return line.decode()
        raise Unavailable("The service closed the connection. Look at its log.")

    def close(self) -> None:
        self._answers.close()
        self._service.close()


def probe(config: Locations) -> str:
    """Say what is wrong, or return "" if nothing is."""
    service = connect(config, wire.greeting(config.vault, os.urandom(8).hex(), is_probe=True))
    if service is None:
        return f"No service for {config.vault} answers at {config.socket or 'a socket'}. Start `kb service`."
    try:
        with McpClient(_SocketLines(service), "kb-probe", _refusal) as client:
            result = client.call("list_notes", limit=1)
    except Unavailable as error:
        return str(error)
    except OSError as error:
        return f"The service stopped answering: {error}. Restart `kb service`."
    return result.text if result.is_error else ""


def _refusal(answer: str) -> Unavailable:
    return Unavailable(f"The service refused the call: {answer.strip()}. Restart `kb service`.")
