"""Just enough of an MCP client to call tools on a VM as its agent would."""

import json
import time
from dataclasses import dataclass
from typing import Any

from kbfleet.domain.paths import AGENT_USER, GUEST_VAULT
from kbfleet.errors import CommandError
from kbfleet.machines.ssh import Process
from kbfleet.util.text import printable

ANSWER_SECONDS = 45
MAX_UNRELATED_MESSAGES = 100


@dataclass(frozen=True)
class ToolResult:
    text: str
    is_error: bool


def as_agent(*command: str) -> list[str]:
    user = (f"--reuid={AGENT_USER}", f"--regid={AGENT_USER}", "--init-groups", "--reset-env")
    return ["setpriv", *user, *command]


def serve_command(*, probe: bool) -> list[str]:
    """A probe is not an agent session, and leaves no trace in the workspace's usage."""
    marker = ["env", "KB_PROBE=1"] if probe else []
    return as_agent(*marker, "/usr/local/bin/kb", "serve", "--vault", GUEST_VAULT)


class McpSession:
    """The server runs on an untrusted VM, so nothing that it sends is taken on trust."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._requests = 0

    def __enter__(self) -> "McpSession":
        try:
            client = {"name": "kbfleet", "version": "1"}
            self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            self._send(method="notifications/initialized")
        except BaseException:
            self._process.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.close()

    def call(self, tool: str, /, **arguments: Any) -> ToolResult:
        result = self._request("tools/call", name=tool, arguments=arguments)
        try:
            return ToolResult(
                "".join(block["text"] for block in result["content"]), bool(result.get("isError"))
            )
        except (KeyError, TypeError) as error:
            raise _nonsense(result) from error

    def _send(self, **message: Any) -> None:
        self._process.send_line(json.dumps({"jsonrpc": "2.0", **message}))

    def _request(self, method: str, /, **params: Any) -> dict[str, Any]:
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)
        deadline = time.monotonic() + ANSWER_SECONDS
        for _ in range(MAX_UNRELATED_MESSAGES):
            line = self._process.read_line(ANSWER_SECONDS)
            try:
                message = json.loads(line)
                if message.get("id") == self._requests:
                    return dict(message["result"])
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise _nonsense(line) from error
            if time.monotonic() > deadline:  # else a trickle of them would hold an apply for hours
                break
        raise _nonsense(line)


def _nonsense(answer: object) -> CommandError:
    return CommandError(f"The MCP server gave no usable answer: {printable(str(answer), 200)}")
