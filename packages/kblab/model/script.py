"""The model does what the prompt's lines that start with `>>` say, one tool call a turn.

    >> shell {"command": "make"}            the program's own shell tool
    >> search_notes {"query": "<result>"}   a tool of the vault, or another of the program's
    >> tracker__get_ticket {"id": "7"}      a tool of another MCP server
    >> slow 5                               take 5 s over the final answer
    >> fail 400                             answer with that status
    >> tokens 1000000                       report that many input tokens for the final answer
    >> when {"hears": "same error"}         go on only once something other than the script has said this
    >> when {"told": "Use tabs."}           go on only if the program's standing instructions hold this

`<result>` stands for the previous call's result, `<error>` for its first error line, and `<note>` for the
first fix that the results so far have named. The final answer quotes all the results.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kblab.model.events import ToolCall

_STEP = re.compile(r"^>> ([\w-]+) (\{.*\}|\d+)", re.MULTILINE)
_SHELLS = {
    "Bash": "command",
    "exec_command": "cmd",
    "exec": "command",
    "terminal": "command",
    "run_shell_command": "command",
}
_RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output", "tool")
_WAITING = "call_wait"
_MOST_WAITS = 40
_NO_HURRY = '// @exec: {"yield_time_ms": 300000}\n'  # an emulated VM is slow


@dataclass(frozen=True)
class Turn:
    reply: ToolCall | str
    seconds: float = 0
    status: int = 200
    input_tokens: int = 0  # by default, one for every four bytes


def next_turn(request: dict[str, Any]) -> Turn:
    steps: list[tuple[str, str]] = []
    results: list[str] = []
    heard, waits = "", 0
    for part in _parts(request.get("messages") or request.get("input") or request.get("contents")):
        if isinstance(part, str) and (found := _STEP.findall(part)):
            steps, results, heard = found, [], ""
        elif isinstance(part, str):
            heard += part
        elif _WAITING.replace("_", "") in str(part.get("tool_use_id")).replace("_", ""):
            waits += 1
        else:
            results.append(_result_text(part))
    told = "".join(text for text in _parts(request) if isinstance(text, str))
    steps = list(_reached(steps, {"hears": heard + "".join(results), "told": _STEP.sub("", told)}))
    numbers = {name: int(value) for name, value in steps if value.isdigit()}
    calls = [(name, json.loads(value)) for name, value in steps if name not in numbers]
    offered = dict(_tools(request))
    if schema := request.get("generationConfig", {}).get("responseJsonSchema"):
        return Turn(json.dumps(_example(schema)))  # Gemini CLI asks which model should take the task
    if len(results) >= len(calls) or not offered:
        answer = "\n".join(["Done.", *results])
        return Turn(answer, numbers.get("slow", 0), numbers.get("fail", 200), numbers.get("tokens", 0))
    name, arguments = calls[len(results)]
    arguments = {key: _filled(value, results) for key, value in arguments.items()}
    return Turn(_call(offered, len(json.dumps(request)), name, arguments, waits))


def _reached(steps: list[tuple[str, str]], said: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in steps:
        if name != "when":
            yield name, value
        elif any(words not in said[how] for how, words in json.loads(value).items()):
            return


def _parts(value: Any) -> Iterator[str | dict[str, Any]]:
    """Yield the texts and the tool results of a conversation, in order."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        kind = value.get("type") or value.get("role")
        if kind in _RESULTS or "functionResponse" in value:
            yield value
        else:
            yield from _parts(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from _parts(inner)


def _result_text(result: dict[str, Any]) -> str:
    said = result.get("content") or result.get("output") or result.get("functionResponse", {}).get("response")
    return "\n".join(
        text for text in _parts(said) if isinstance(text, str) and text not in ("text", "input_text")
    )


def _filled(value: Any, results: list[str]) -> Any:
    if not (isinstance(value, str) and results):
        return value
    error = re.search(r'[A-Z]\w*Error: (?:[^\n\\"]|\\(?![nr"]))*', results[-1])  # a result may be in JSON
    note = re.search(r"fixes/[\w-]+\.md", "\n".join(results))
    found = {"result": results[-1], "error": error[0] if error else "", "note": note[0] if note else ""}
    return re.sub("<(result|error|note)>", lambda mark: found[mark[1]], value)


def _call(
    offered: dict[str, dict[str, Any]], number: int, name: str, arguments: dict[str, Any], waits: int
) -> ToolCall | str:
    if offered.get("exec", {}).get("type") == "custom":  # Codex's current models call tools from JavaScript
        return ToolCall(f"call_{number}", "exec", _NO_HURRY + _javascript(name, arguments))
    if name == "shell" and (shell := next((tool for tool in _SHELLS if tool in offered), None)):
        return ToolCall(f"call_{number}", shell, {_SHELLS[shell]: arguments["command"]})
    server, own = _server_and_tool(name)
    spelt = {tool.replace("-", "_"): found for tool, found in offered.items()}
    prefix = server.replace("-", "_")
    if found := next((spelt[tool] for tool in spelt if tool.endswith(f"_{own}") and prefix in tool), None):
        return ToolCall(f"call_{number}", found["name"], arguments, found["namespace"])
    if name in offered:
        return ToolCall(f"call_{number}", name, arguments)
    if "tool_call" in offered:  # OpenClaw's way to the tools that it does not list
        return ToolCall(f"call_{number}", "tool_call", {"id": f"{server}__{own}", "args": arguments})
    if "ToolSearch" in offered and waits < _MOST_WAITS:  # Claude Code, while the server starts
        return ToolCall(f"{_WAITING}_{number}", "ToolSearch", {"query": f"select:mcp__{server}__{own}"})
    return f"No tool {name} is among {', '.join(offered)}."


def _javascript(name: str, arguments: dict[str, Any]) -> str:
    if name == "shell":
        command = {"cmd": arguments["command"], "yield_time_ms": 30_000}
        return f"text((await tools.exec_command({json.dumps(command)})).output)"
    tool = "__".join(_server_and_tool(name)).replace("-", "_")
    return f"for (const part of (await tools.mcp__{tool}({json.dumps(arguments)})).content) text(part.text)"


def _server_and_tool(name: str) -> tuple[str, str]:
    server, _, tool = name.rpartition("__")
    return server or "kb", tool


def _tools(holder: dict[str, Any], namespace: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the tools of a request by their full names. Codex lists them among its input."""
    items = holder.get("input")
    for item in items if isinstance(items, list) else ():
        if item.get("type") == "additional_tools":
            yield from _tools(item)
    for tool in holder.get("tools") or holder.get("functionDeclarations") or ():
        if "tools" in tool or "functionDeclarations" in tool:
            yield from _tools(tool, tool.get("name", "").removeprefix("functions"))
        else:
            name = tool.get("function", tool).get("name", "")
            found = {"name": name, "namespace": namespace, "type": tool.get("type")}
            yield f"{namespace}__{name}" if namespace else name, found


def _example(schema: dict[str, Any]) -> Any:
    if "properties" in schema:
        return {key: _example(inner) for key, inner in schema["properties"].items()}
    plain = {"integer": 50, "number": 50, "boolean": False}.get(str(schema.get("type")).lower(), "Scripted.")
    return schema.get("enum", [plain])[0]
