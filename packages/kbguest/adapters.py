"""For each agent program: its command line, and how to read its answer."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kbguest.hermes_plugin import UNFINISHED
from kbguest.output_files import ends_of
from kbwire.programs import PROGRAMS, McpServer, ProgramSettings


class FinalAnswer(NamedTuple):
    succeeded: bool
    text: str
    session: str = ""  # by which the program can take the task up again
    is_stored: bool = False  # the session holds this prompt: programs name one before they store it


class Adapter:
    """As it stands, for a command of the operator's. Every program also gets the prompt on standard input."""

    new_session = ""  # the id to give a program that does not say its own as it starts

    def __init__(self, settings: ProgramSettings) -> None:
        self.settings = settings
        self.model_options = [f"--model={settings.model}"] if settings.model else []
        self.environment = _given_to_command(settings) if settings.command else {}

    def arguments(self, prompt: str, session: str) -> list[str]:
        """Return the options for a task. `session` is that of the task to resume, or empty."""
        return []

    def command(self, prompt: str, session: str) -> list[str]:
        if self.settings.command:
            return ["/bin/sh", "-c", self.settings.command]
        return [PROGRAMS[self.settings.program].command, *self.arguments(prompt, session)]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        """Read its standard output. A status other than 0 is a failure whatever this says."""
        return FinalAnswer(True, output)


class ClaudeCodeAdapter(Adapter):
    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--print", "--output-format=stream-json", "--verbose", "--dangerously-skip-permissions"]
        return [*options, *self.model_options, *_option("--resume", session)]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        events = list(_objects(output))
        end = _last(event for event in events if event.get("type") == "result")
        start = _last(event for event in events if event.get("subtype") == "init")
        text = end.get("result") or "\n".join(end.get("errors", ()))
        is_stored = any(event.get("type") == "assistant" for event in events)
        return FinalAnswer(end.get("is_error") is False, text, (start | end).get("session_id", ""), is_stored)


class OpenClawAdapter(Adapter):
    def __init__(self, settings: ProgramSettings) -> None:
        super().__init__(settings)
        self.new_session = str(uuid.uuid4())
        # It then logs each call to its model. Otherwise it says nothing of its conversation until the end.
        self.environment = {"OPENCLAW_DEBUG_MODEL_TRANSPORT": "1"}

    def arguments(self, prompt: str, session: str) -> list[str]:
        # Not `agent exec`, which cannot be resumed.
        options = ["agent", "--local", "--json", "--timeout=0", f"--session-id={session or self.new_session}"]
        return [*options, f"--message={prompt}"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        end = _last(event for event in _objects(output) if "payloads" in event or "ok" in event)
        meta, payloads = end.get("meta", {}), end.get("payloads") or []
        failed = not meta or meta.get("error") or meta.get("aborted") or _last(iter(payloads)).get("isError")
        lines, log = [payload.get("text") or "" for payload in payloads], ends_of(folder / "log")
        if problem := _error_of(end):  # what the API said is only in its log
            lines = [problem, *map(_in_words, re.findall(r" rawError=(.*)", log)[-1:])]
        elif problem := _error_of(meta):  # its own words for a spent budget blame the provider's account
            lines = [
                *(payload.get("text") or "" for payload in payloads if not payload.get("isError")),
                problem,
            ]
        session = meta.get("agentMeta", {}).get("sessionId") or ends_of(folder / "session")
        return FinalAnswer(not failed, "\n".join(lines), session, bool(meta) or "[model-fetch] start" in log)


class HermesAdapter(Adapter):
    def arguments(self, prompt: str, session: str) -> list[str]:
        # Not `--oneshot`, which does not wait for the vault's tools, and exits 0 on an API error.
        return ["chat", "--quiet", "--yolo", *_option("--resume", session), f"--query={prompt}"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        log = ends_of(folder / "log")
        session = ["", *re.findall(r"^session_id: (\S+)$", log, re.MULTILINE)][-1]
        if UNFINISHED in log.splitlines():
            return FinalAnswer(False, f"{UNFINISHED}\n{output}", session, bool(session))
        return FinalAnswer(True, output, session, bool(session))


class CodexAdapter(Adapter):
    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        return ["exec", *options, *self.model_options, *(["resume", session] if session else []), "-"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        events = list(_objects(output))
        end = _last(event for event in events if event.get("type") in ("turn.completed", "turn.failed"))
        items = [event["item"] for event in events if "item" in event]
        message = _last(item for item in items if item.get("type") == "agent_message")
        session = _last(event for event in events if "thread_id" in event).get("thread_id", "")
        text = _error_of(end) or message.get("text", "")
        is_stored = bool(end) or any(item.get("type") != "error" for item in items)
        return FinalAnswer(end.get("type") == "turn.completed", text, session, is_stored)


class GeminiAdapter(Adapter):
    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--output-format=stream-json", "--approval-mode=yolo", "--skip-trust"]
        return [*options, *self.model_options, *_option("--resume", session)]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        session, words, problem, end = "", "", "", {}
        is_stored = False  # it drops a prompt that got no reply
        for event in _objects(output):
            is_stored |= event.get("type") == "tool_use" or event.get("status") == "success"
            is_stored |= "response" in event  # in the log of a task of 0.1.0
            session = event.get("session_id", session)
            match event.get("type"):
                case "message" if event.get("role") == "assistant":
                    words += event.get("content", "")
                case "tool_use":
                    words = problem = ""
                case "error" if event.get("severity") == "error" or "stopping" in event.get("message", ""):
                    problem = event.get("message", "")  # such as a loop, after which it claims success
                case "result":
                    end = event
        problem = re.sub(r"(?s)^\[API Error: (.*)\]$", r"\1", _error_of(end) or problem)
        return FinalAnswer(
            end.get("status") == "success" and not problem, problem or words, session, is_stored
        )


_ADAPTERS = {
    "claude-code": ClaudeCodeAdapter,
    "openclaw": OpenClawAdapter,
    "hermes": HermesAdapter,
    "codex": CodexAdapter,
    "gemini": GeminiAdapter,
    "": Adapter,
}


def adapter_for(settings: ProgramSettings) -> Adapter:
    return _ADAPTERS[settings.program](settings)


def _given_to_command(settings: ProgramSettings) -> dict[str, str]:
    """The other programs have these in their settings."""

    def entry(server: McpServer) -> dict[str, object]:
        if server.url:
            return {"type": "http", "url": server.url}
        return {"type": "stdio", "command": server.command[0], "args": server.command[1:]}

    servers = {"mcpServers": {name: entry(server) for name, server in settings.mcp_servers.items()}}
    return {
        "KB_INSTRUCTIONS": settings.instructions,
        "KB_MCP_SERVERS": json.dumps(servers, ensure_ascii=False),
    }


def _option(name: str, value: str) -> list[str]:
    return [f"{name}={value}"] if value else []


def _error_of(event: dict[str, Any]) -> str:
    error = event.get("error")
    return _in_words(error.get("message", "")) if isinstance(error, dict) else ""


def _in_words(error: str) -> str:
    """A program may quote the API's whole answer, even twice over."""
    return _error_of(_last(_objects(error[max(0, error.find("{")) :]))) or error


def _objects(output: str) -> Iterator[dict[str, Any]]:
    """The JSON objects that start a line. Programs print warnings between them, and a long output is cut."""
    for opening in re.finditer(r"^\{", output, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(output, opening.start())[0]


def _last(objects: Iterator[dict[str, Any]]) -> dict[str, Any]:
    return [{}, *objects][-1]
