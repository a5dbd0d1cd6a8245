"""Stands in for a model's API on loopback: asks for the given tool calls, one a turn, then says "done"."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def anthropic_events(call):
    if call:
        block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{block.get('id')}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": {**message, "model": "scripted", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def chat_events(call):
    delta = {"role": "assistant", "content": "done"}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        tool_call = {"index": 0, "id": call["id"], "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [tool_call]}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}
    return [{"id": "chat", "object": "chat.completion.chunk", "model": "scripted", "choices": [choice]}]


def responses_events(call):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
    if call:
        namespace, _, name = call["name"].rpartition("__")
        item = {"type": "function_call", "call_id": call["id"], "namespace": namespace, "name": name}
        item["arguments"] = json.dumps(call["arguments"])
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response"}},
    ]


def gemini_events(call):
    part = {"functionCall": {"name": call["name"], "args": call["arguments"]}} if call else {"text": "done"}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


ENDPOINTS = {
    "/messages": anthropic_events,
    "/chat/completions": chat_events,
    "/responses": responses_events,
    ":streamGenerateContent": gemini_events,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        events = next((events for ending, events in ENDPOINTS.items() if path.endswith(ending)), None)
        if events is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(self.server.next_call(json.loads(body))):
            label = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{label}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format, *arguments):
        pass


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        # The agent's turns, as opposed to side requests such as for a title, which offer no tools.
        self.turns = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def next_call(self, request):
        if not request.get("tools"):
            return None
        self.turns.append(request)
        if not self.calls:
            return None
        name, arguments = self.calls.pop(0)
        return {"id": f"call_{len(self.turns)}", "name": name, "arguments": arguments}
