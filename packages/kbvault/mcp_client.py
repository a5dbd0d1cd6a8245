"""Just enough of an MCP client to call tools. The server may run on an untrusted VM: nothing is trusted."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

ANSWER_SECONDS = 45
MAX_UNRELATED_MESSAGES = 100


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool


class LineTransport(Protocol):
    def send_line(self, line: str) -> None: ...

    def read_line(self, timeout: float) -> str: ...

    def close(self) -> None: ...


class McpClient:
    """A session, as a context manager. An unusable answer raises what `complaint` makes of its text."""

    def __init__(self, transport: LineTransport, name: str, complaint: Callable[[str], Exception]) -> None:
        self._transport = transport
        self._name = name
        self._complaint = complaint
        self._requests = 0

    def __enter__(self) -> Self:
        try:
            client = {"name": self._name, "version": "1"}
            self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            self._send(method="notifications/initialized")
        except BaseException:
            self._transport.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        result = self._request("tools/call", name=tool, arguments=arguments)
        try:
            return ToolResult(
                "".join(block["text"] for block in result["content"]), bool(result.get("isError"))
            )
        except (KeyError, TypeError) as error:
            raise self._complaint(str(result)) from error

    def _send(self, **message: Any) -> None:
        self._transport.send_line(json.dumps({"jsonrpc": "2.0", **message}))

    def _request(self, method: str, /, **params: Any) -> dict[str, Any]:
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)
        deadline = time.monotonic() + ANSWER_SECONDS
        for _ in range(MAX_UNRELATED_MESSAGES):
            line = self._transport.read_line(ANSWER_SECONDS)
            try:
                message = json.loads(line)
                if message.get("id") == self._requests:
                    return dict(message["result"])
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise self._complaint(line) from error
            if time.monotonic() > deadline:  # else a trickle of them would hold an apply for hours
                break
        raise self._complaint(line)
