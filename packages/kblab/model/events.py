"""One reply, as the events of each API's stream."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Event = dict[str, Any]
OUTPUT_TOKENS = 42
_PLAIN: Mapping[str, Any] = {}  # a request that asks for no thinking
_SEALED_THOUGHT = "c2NyaXB0ZWQ="  # a program sends it back with its next call


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any] | str  # text, for a tool that takes a program
    namespace: str = ""


def anthropic_events(
    reply: ToolCall | str, input_tokens: int, request: Mapping[str, Any] = _PLAIN
) -> list[Event]:
    block: Event = {"type": "text", "text": ""}
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
    else:
        delta, stop = {"type": "text_delta", "text": reply}, "end_turn"
    blocks = [(block, delta)]
    if request.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        thought = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.insert(0, (thought, {"type": "signature_delta", "signature": _SEALED_THOUGHT}))
    message: Event = {"id": f"msg_{input_tokens}", "type": "message", "role": "assistant", "content": []}
    message |= {
        "model": request.get("model", ""),
        "usage": {"input_tokens": input_tokens, "output_tokens": 1},
    }
    events: list[Event] = [{"type": "message_start", "message": message}]
    for index, (block, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": block},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def chat_events(reply: ToolCall | str, input_tokens: int, request: Mapping[str, Any] = _PLAIN) -> list[Event]:
    choice: Event = {"delta": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": reply.id, "type": "function", "function": function}
        choice = {"delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    chunk = {"id": "chat", "object": "chat.completion.chunk", "model": request.get("model", "")}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = input_tokens + OUTPUT_TOKENS
    return [{**chunk, "choices": [{"index": 0, **choice}]}, {**chunk, "choices": [], "usage": usage}]


def responses_events(
    reply: ToolCall | str, input_tokens: int, request: Mapping[str, Any] = _PLAIN
) -> list[Event]:
    items = [_response_item(reply, input_tokens) | {"status": "completed"}]
    if "reasoning.encrypted_content" in request.get("include", ()):
        thought = {"type": "reasoning", "summary": [], "encrypted_content": _SEALED_THOUGHT}
        items.insert(0, {"id": f"rs_{input_tokens}", **thought})
    response = {"id": f"resp_{input_tokens}", "object": "response", "model": request.get("model", "")}
    events: list[Event] = [
        {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    ]
    for index, item in enumerate(items):
        empty: Event = {key: type(item[key])() for key in ("content", "arguments", "input") if key in item}
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | empty},
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
    usage = {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = input_tokens + OUTPUT_TOKENS
    response |= {"status": "completed", "output": items, "usage": usage}
    return [*events, {"type": "response.completed", "response": response}]


def _response_item(reply: ToolCall | str, number: int) -> Event:
    if isinstance(reply, str):
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "phase": "final_answer"}
        return {**message, "content": [{"type": "output_text", "text": reply, "annotations": []}]}
    call = {"call_id": reply.id, "name": reply.name} | (
        {"namespace": reply.namespace} if reply.namespace else {}
    )
    if isinstance(reply.arguments, str):
        return {"id": f"ctc_{number}", "type": "custom_tool_call", **call, "input": reply.arguments}
    return {"id": f"fc_{number}", "type": "function_call", **call, "arguments": json.dumps(reply.arguments)}


def gemini_events(
    reply: ToolCall | str, input_tokens: int, request: Mapping[str, Any] = _PLAIN
) -> list[Event]:
    part: Event = {"text": reply}
    if isinstance(reply, ToolCall):
        call = {"name": reply.name, "args": reply.arguments}
        part = {"functionCall": call, "thoughtSignature": _SEALED_THOUGHT}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": input_tokens, "candidatesTokenCount": OUTPUT_TOKENS}
    usage["totalTokenCount"] = input_tokens + OUTPUT_TOKENS
    return [{"candidates": [candidate], "usageMetadata": usage}]


EVENTS_BY_PATH_END: dict[str, Callable[[ToolCall | str, int, Event], list[Event]]] = {
    "/messages": anthropic_events,
    "/chat/completions": chat_events,
    "/responses": responses_events,
    ":streamGenerateContent": gemini_events,
}
