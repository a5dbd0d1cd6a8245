"""The JSON protocol that QEMU's monitor and its guest agent share."""

import itertools
import json
import socket
import threading
import time
from collections.abc import Mapping
from typing import Any

from kblab.backend import BackendError

# Room for the largest file that the API reads, in base64. A guest decides what arrives here.
LONGEST_REPLY = 32 << 20


class Channel:
    def __init__(self, connection: socket.socket, *, reset: bytes = b"") -> None:
        """`reset` makes the other side forget a half-received command."""
        self._connection = connection
        self._reset = reset
        self._in_step = False
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._received = bytearray()

    def execute(self, command: str, arguments: Mapping[str, Any], timeout: float) -> Any:
        """Raises OSError (TimeoutError among them) for no answer, and BackendError for a refusal."""
        deadline = time.monotonic() + timeout
        if not self._lock.acquire(timeout=timeout):
            raise TimeoutError
        try:
            reply = self._exchange({"execute": command, "arguments": dict(arguments)}, deadline)
        finally:
            self._lock.release()
        if "return" not in reply:
            error = reply.get("error")
            raise BackendError(str(error.get("desc") if isinstance(error, dict) else error))
        return reply["return"]

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, request: dict[str, Any], deadline: float) -> dict[str, Any]:
        number = next(self._numbers)
        prefix = b"" if self._in_step else self._reset
        self._in_step = False
        self._allow_until(deadline)
        self._connection.sendall(prefix + json.dumps({**request, "id": number}).encode() + b"\n")
        # Greetings, events and late replies to earlier commands all lack our number.
        while True:
            try:
                reply = json.loads(self._read_line(deadline))
            except (ValueError, RecursionError):
                continue
            if isinstance(reply, dict) and reply.get("id") == number:
                self._in_step = True
                return reply

    def _read_line(self, deadline: float) -> bytes:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            if len(self._received) > LONGEST_REPLY:
                self._received.clear()
            searched = len(self._received)
            self._allow_until(deadline)
            data = self._connection.recv(1 << 16)
            if not data:
                raise ConnectionResetError
            self._received += data
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line

    def _allow_until(self, deadline: float) -> None:
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError
        self._connection.settimeout(remaining)
