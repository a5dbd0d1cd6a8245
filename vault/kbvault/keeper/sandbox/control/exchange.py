"""One request to the keeper and its reply, as `relay` describes them."""

import json
import socket
from typing import Any, Self

from kbvault.errors import VaultError
from kbvault.keeper.errors import Refused

LONGEST_LINE = 16 * 1024 * 1024


class _Fields(dict[str, Any]):
    """A request's fields. One that is missing is the sender's fault, unlike any other `KeyError`."""

    def __missing__(self, name: str) -> Any:
        raise Refused(f"The request lacks {name!r}.", "Use the `kbfleet` command.")


class Exchange:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.reader = connection.makefile("rb")
        self.writer = connection.makefile("wb")
        self.person: str | None = None
        self._replied = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()
        self.writer.close()

    def read_header(self) -> dict[str, Any]:
        """Unbuffered: what follows may be for Git, which is handed the socket itself."""
        line = b""
        while not line.endswith(b"\n") and len(line) < 1024 and (byte := self.connection.recv(1)):
            line += byte
        return _as_object(line)

    def arguments(self) -> dict[str, Any]:
        return _as_object(self.reader.readline(LONGEST_LINE))

    def reply(self, result: Any) -> None:
        self._send({"result": result})

    def fail(self, error: VaultError) -> None:
        if not self._replied:
            hint = getattr(error, "hint", "")
            self._send({"error": str(error), "hint": hint, "refused": isinstance(error, Refused)})

    def _send(self, message: dict[str, Any]) -> None:
        self._replied = True
        self.writer.write(json.dumps(message).encode() + b"\n")
        self.writer.flush()


def _as_object(line: bytes) -> dict[str, Any]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise Refused("The request is not a line of JSON.", "Use the `kbfleet` command.")
    return _Fields(value)
