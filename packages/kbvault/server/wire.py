"""The lines that pass between a client, the relay and the service. The relay imports this, so it is small.

The relay opens with a greeting and the service says whether it accepts. From then on lines are MCP's own,
but for one: before the service starts on a change, it says so. After a crash, the relay can then tell the
requests that are safe to send again from those that are not.

A program's hook opens with another greeting, sends a failed command's output, and closes its end. The
service answers only if the program is to be reminded.
"""

import json
import os
import re
import select

FORMAT_VERSION = 1
ACCEPTED, REFUSED = b"accepted\n", b"refused\n"
BEGUN = b"begun "
KNOWN = b"known\n"
MAX_OUTPUT_BYTES = 16_000  # of a failed command: its start and its end
MAX_LINE_BYTES = 32 * 1024 * 1024  # room for the largest note, with every character escaped
_ENDS_BYTES = 500  # of a line in which an id is looked for
_ID = rb'"id"\s*:\s*(-?(?:0|[1-9]\d{0,17})|"[ !#-\[\]-~]*")\s*'
_PROTOCOL = rb'"jsonrpc"\s*:\s*"2\.0"\s*'
_ID_FIRST = rb"\s*\{\s*(?:%b,\s*)?%b," % (_PROTOCOL, _ID)
_ID_LAST = rb"%b,\s*%b\}\s*$" % (_PROTOCOL, _ID)
_PARSE_ERROR = {
    "code": -32700,
    "message": f"Parse error: send a request as one line of JSON in UTF-8, up to {MAX_LINE_BYTES:,} bytes.",
}
_INVALID_REQUEST = {
    "code": -32600,
    "message": 'Invalid request: send one object on each line, with "jsonrpc", "id" and "method".',
}


def greeting(vault: str, session: str, is_probe: bool) -> bytes:
    return line_of({"version": FORMAT_VERSION, "vault": vault, "session": session, "probe": is_probe})


def error_check(vault: str, session: str, output: str) -> bytes:
    data, half = output.encode(errors="replace"), MAX_OUTPUT_BYTES // 2
    if len(data) > MAX_OUTPUT_BYTES:
        data = data[: half - 1] + b"\n" + data[-half:]
    return line_of({"version": FORMAT_VERSION, "vault": vault, "failed_in": session[:200]}) + data


def line_of(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def message_of(line: bytes) -> dict[str, object]:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def read_request(line: bytes) -> dict[str, object] | bytes:
    """Return a client's message or, if it is no JSON-RPC, the error to send: the SDK would stay silent."""
    try:
        message = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        found = re.match(_ID_FIRST, line[:_ENDS_BYTES]) or re.search(_ID_LAST, line[-_ENDS_BYTES:])
        return line_of({"jsonrpc": "2.0", "id": found and json.loads(found[1]), "error": _PARSE_ERROR})
    fields = message if isinstance(message, dict) else {}
    if isinstance(fields.get("method"), str) or "result" in fields or "error" in fields:
        return fields
    request_id = fields["id"] if type(fields.get("id")) in (str, int) else None
    return line_of({"jsonrpc": "2.0", "id": request_id, "error": _INVALID_REQUEST})


def write_all(descriptor: int, data: bytes) -> None:
    """Write all the bytes, even to a pipe that does not block, as some clients hand their servers."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class LineBuffer:
    """Cuts a stream into lines. One over the limit loses its middle to a NUL, which no JSON holds."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that these bytes complete, blank ones aside."""
        lines = []
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._add(ending)
            if self._line.strip():
                lines.append(bytes(self._line) + b"\n")
            self._line.clear()
        self._add(rest)
        return lines

    def _add(self, data: bytes) -> None:
        self._line += data
        if len(self._line) > MAX_LINE_BYTES:
            self._line[_ENDS_BYTES:-_ENDS_BYTES] = b"\0"


class OpenRequests:
    """The client's requests that have had no answer, by id."""

    def __init__(self) -> None:
        self.requests: dict[object, bytes] = {}

    def asked(self, message: dict[str, object], line: bytes) -> None:
        method, params = message.get("method"), message.get("params")
        if isinstance(method, str) and type(message.get("id")) in (str, int):
            self.requests[message["id"]] = line
        elif method == "notifications/cancelled" and isinstance(params, dict):
            # As in the SDK, "7" cancels 7.
            cancelled = str(params.get("requestId"))
            self.requests = {key: line for key, line in self.requests.items() if str(key) != cancelled}

    def answered(self, line: bytes) -> dict[str, object]:
        message = message_of(line)
        if "method" not in message and isinstance(request_id := message.get("id"), str | int):
            self.requests.pop(request_id, None)
        return message
