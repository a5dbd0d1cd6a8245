"""The lines that pass between a client, the relay and the service. The relay imports this, so it is small.

The relay opens with a greeting and the service says whether it accepts. From then on lines are MCP's own,
but for one: before the service starts on a change, it says so. After a crash, the relay can then tell the
requests that are safe to send again from those that are not.
"""

import json
import os
import select

FORMAT_VERSION = 1
ACCEPTED, REFUSED = b"accepted\n", b"refused\n"
BEGUN = b"begun "
MAX_LINE_BYTES = 32 * 1024 * 1024  # room for the largest note, with every character escaped


def greeting(vault: str, session: str, is_probe: bool) -> bytes:
    return line_of({"version": FORMAT_VERSION, "vault": vault, "session": session, "probe": is_probe})


def line_of(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def message_of(line: bytes) -> dict[str, object]:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def write_all(descriptor: int, data: bytes) -> None:
    """Some clients hand their servers pipes that do not block."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Pending:
    """The client's requests that have had no answer, by id."""

    def __init__(self) -> None:
        self.requests: dict[object, bytes] = {}

    def asked(self, line: bytes) -> dict[str, object]:
        message = message_of(line)
        method, params = message.get("method"), message.get("params")
        if isinstance(method, str) and type(message.get("id")) in (str, int):
            self.requests[message["id"]] = line
        elif method == "notifications/cancelled" and isinstance(params, dict):
            self._forget(params.get("requestId"))
        return message

    def answered(self, line: bytes) -> dict[str, object]:
        message = message_of(line)
        if "method" not in message:
            self._forget(message.get("id"))
        return message

    def _forget(self, request_id: object) -> None:
        if isinstance(request_id, str | int):
            self.requests.pop(request_id, None)
