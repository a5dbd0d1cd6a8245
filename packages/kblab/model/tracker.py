"""A second MCP server for the scripted model to call: an issue tracker with one tool and no session."""

from typing import Any

PATH = "/mcp"
TOOL = {
    "name": "get_ticket",
    "description": "Read a ticket of the lab's tracker.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
}


def reply_to(request: dict[str, Any], key_label: str) -> dict[str, Any]:
    """Answer a JSON-RPC request. A ticket names the key that it was read with."""
    result: dict[str, Any]
    match request:
        case {"method": "initialize"}:
            about = {"name": "tracker", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        case {"method": "ping"}:
            result = {}
        case {"method": "tools/list"}:
            result = {"tools": [TOOL]}
        case {"method": "tools/call", "params": {"arguments": {"id": ticket}}}:
            result = {"content": [{"type": "text", "text": f"Ticket {ticket} is open, for {key_label}."}]}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return {"jsonrpc": "2.0", "id": request["id"], "error": error}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}
