"""Checks on the body of a call to a model.

A provider can fetch URLs, run searches and open stored objects for its caller. Where egress is restricted,
that would be a way round the firewall. The upstream gets the JSON that was checked, and never the guest's
own bytes, which another parser might read differently.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from kbvault.gateway.refusal import Refusal

MAX_JSON_MARKS = 500_000  # brackets and commas, which bound the time and memory that parsing takes

# Names are compared in lower case with no underscore, since Gemini takes two spellings.
_REMOTE_FIELDS = {
    "anthropic": {"mcpservers", "container", "fileid"},
    "openai": {
        *("serverurl", "fileurl", "fileid", "vectorstoreids", "websearchoptions"),
        *("previousresponseid", "conversation", "prompt"),
    },
    "gemini": {"urlcontext", "googlesearch", "mcpservers", "fileuri", "cachedcontent"},
}
_LOCAL_TOOLS = {
    "anthropic": re.compile(r"custom|(?:bash|text_editor|computer|memory|tool_search)_\w+"),
    "openai": re.compile("function|custom|namespace|local_shell|apply_patch|tool_search"),
}
_INLINE_SOURCES = ("base64", "text", "content")
# Schemas, and the arguments and results of the agent's own tools: the provider does not act on their fields.
_OWN_DATA = {"inputschema", "inputexamples", "parameters", "schema", "jsonschema", "outputschema", "metadata"}
_OWN_DATA_FOR = {
    "anthropic": {*_OWN_DATA, "input"},
    "openai": {*_OWN_DATA, "arguments"},
    "gemini": {"functiondeclarations", "args", "response", "responseschema", "responsejsonschema"},
}


def checked_body(api: str, path: str, body: bytes, *, is_restricted: bool) -> bytes:
    if sum(map(body.count, b"{[,")) > MAX_JSON_MARKS:
        raise Refusal(413, "size", f"The request has over {MAX_JSON_MARKS:,} brackets and commas.")
    try:
        request = json.loads(body)
        if not isinstance(request, dict):
            raise ValueError
        if request.get("background"):
            raise Refusal(403, "fetch", "`background` is refused, since its tokens could not be counted.")
        if is_restricted and (field := next(_remote_parts(api, request), "")):
            reason = "would have the provider reach the internet or a stored object, and egress is restricted"
            raise Refusal(403, "fetch", f"`{field[:60]}` {reason}. Send the request without it.")
        if path.endswith("/chat/completions") and request.get("stream"):
            request["stream_options"] = {"include_usage": True}
        return json.dumps(request, separators=(",", ":"), allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise Refusal(400, "body", "The request must be one JSON object, not compressed.") from None


def _remote_parts(api: str, request: dict[str, Any]) -> Iterator[str]:
    if api == "openai" and re.search("(?<![a-z])search|deep-?research|:online", str(request.get("model"))):
        yield str(request["model"])
    waiting: list[Any] = [request]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict):
            if api == "openai" and (part.get("type") == "item_reference" or part.keys() == {"id"}):
                yield "item_reference"
            for name, value in part.items():
                field = _folded(name)
                if value is not None and field not in _OWN_DATA_FOR[api]:
                    if field == "tools":
                        yield from _remote_tools(api, value)
                    if _is_remote(api, field, value):
                        yield name
                    if not isinstance(value, str):
                        waiting.append(value)


def _is_remote(api: str, field: str, value: Any) -> bool:
    if field == "imageurl":
        return not str(value.get("url") if isinstance(value, dict) else value).startswith("data:")
    if field == "source" and isinstance(value, dict):
        return value.get("type") not in _INLINE_SOURCES
    return field in _REMOTE_FIELDS[api] and value != []


def _remote_tools(api: str, tools: Any) -> Iterator[str]:
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict):
            yield "tools"
        elif api == "gemini":
            yield from (name for name in tool if _folded(name) != "functiondeclarations")
        elif not _LOCAL_TOOLS[api].fullmatch(kind := str(tool.get("type") or "custom")):
            yield kind


def _folded(name: str) -> str:
    return name.lower().replace("_", "")
