"""One reply, as the events of each API's stream."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

Event = dict[str, Any]
OUTPUT_TOKENS = 42


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


def anthropic_events(reply: ToolCall | str, input_tokens: int) -> list[Event]:
    block: Event = {"type": "text", "text": ""}
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": reply.id, "name": reply.name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
    else:
        delta, stop = {"type": "text_delta", "text": reply}, "end_turn"
    message = {"id": f"msg_{input_tokens}", "type": "message", "role": "assistant", "content": []}
    usage = {"input_tokens": input_tokens, "output_tokens": 1}
    return [
        {"type": "message_start", "message": {**message, "model": "scripted", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def chat_events(reply: ToolCall | str, input_tokens: int) -> list[Event]:
    choice: Event = {"delta": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": reply.id, "type": "function", "function": function}
        choice = {"delta": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}
    chunk = {"id": "chat", "object": "chat.completion.chunk", "model": "scripted"}
    usage = {"prompt_tokens": input_tokens, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = input_tokens + OUTPUT_TOKENS
    return [{**chunk, "choices": [{"index": 0, **choice}]}, {**chunk, "choices": [], "usage": usage}]


def responses_events(reply: ToolCall | str, input_tokens: int) -> list[Event]:
    item: Event = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": reply}],
    }
    if isinstance(reply, ToolCall):
        namespace, _, name = reply.name.rpartition("__")
        item = {"type": "function_call", "call_id": reply.id, "name": name}
        item |= {"arguments": json.dumps(reply.arguments)} | ({"namespace": namespace} if namespace else {})
    usage = {"input_tokens": input_tokens, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = input_tokens + OUTPUT_TOKENS
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response", "usage": usage}},
    ]


def gemini_events(reply: ToolCall | str, input_tokens: int) -> list[Event]:
    part: Event = {"text": reply}
    if isinstance(reply, ToolCall):
        part = {"functionCall": {"name": reply.name, "args": reply.arguments}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": {"totalTokenCount": input_tokens + OUTPUT_TOKENS}}]


EVENTS_BY_PATH_END: dict[str, Callable[[ToolCall | str, int], list[Event]]] = {
    "/messages": anthropic_events,
    "/chat/completions": chat_events,
    "/responses": responses_events,
    ":streamGenerateContent": gemini_events,
}
