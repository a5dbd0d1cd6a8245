"""`kb probe`: one MCP call to the service, which succeeds only against the mounted vault."""

import os

from kbvault.server import wire
from kbvault.server.relay import connect
from kbvault.store.locations import Locations

_CLIENT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "kb-probe", "version": "1"},
}
_CALL = {"name": "list_notes", "arguments": {"limit": 1}}
_MESSAGES = (
    {"id": 1, "method": "initialize", "params": _CLIENT},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/call", "params": _CALL},
)


def probe(config: Locations) -> str:
    """What is wrong, or "" if nothing is."""
    service = connect(config, wire.greeting(config.vault, os.urandom(8).hex(), is_probe=True))
    if service is None:
        return f"No service for {config.vault} answers at {config.socket or 'a socket'}. Start `kb service`."
    try:
        with service, service.makefile("rb") as answers:
            service.sendall(b"".join(wire.line_of({"jsonrpc": "2.0", **message}) for message in _MESSAGES))
            for answer in map(wire.message_of, answers):
                if answer.get("id") == 2:
                    result = answer.get("result")
                    if not isinstance(result, dict):
                        return f"The service refused the call: {answer.get('error')}. Restart `kb service`."
                    return str(result["content"][0]["text"]) if result.get("isError") else ""
    except OSError as error:
        return f"The service stopped answering: {error}. Restart `kb service`."
    return "The service closed the connection. Look at its log."
