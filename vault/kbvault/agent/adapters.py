"""For each agent program: its settings, its command line, and how to read its answer."""

import json
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kbvault.api.programs import PROGRAMS, ProgramSettings
from kbvault.api.services import PLACEHOLDER_KEY
from kbvault.clients.base import Client
from kbvault.clients.programs import ClaudeCode

_PROVIDER = "kbfleet"
_CONTEXT_TOKENS = 200_000


class FinalAnswer(NamedTuple):
    succeeded: bool
    text: str
    session: str = ""  # by which the program can take the task up again


class Adapter:
    """As it stands, for a command of the operator's. Every program also gets the prompt on standard input."""

    def __init__(self, settings: ProgramSettings) -> None:
        self.settings = settings
        self.model_options = [f"--model={settings.model}"] if settings.model else []

    def configure(self, client: Client) -> None:
        """Point the program at the gateway, and turn off its onboarding and self-update."""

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
    def configure(self, client: Client) -> None:
        assert isinstance(client, ClaudeCode)
        client.config.put("hasCompletedOnboarding", value=True)
        client.config.add_item("customApiKeyResponses", "approved", item=PLACEHOLDER_KEY[-20:])
        client.settings().put("skipWebFetchPreflight", value=True)  # which asks Anthropic directly

    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--print", "--output-format=stream-json", "--verbose", "--dangerously-skip-permissions"]
        return [*options, *self.model_options, *_option("--resume", session)]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        end = _last(event for event in _objects(output) if event.get("type") == "result")
        text = end.get("result") or "\n".join(end.get("errors", ()))
        return FinalAnswer(end.get("is_error") is False, text, end.get("session_id", ""))


class OpenClawAdapter(Adapter):
    def configure(self, client: Client) -> None:
        model, provider = self.settings.model, ("models", "providers", _PROVIDER)
        if self.settings.service:
            api = "anthropic-messages" if self.settings.api == "anthropic" else "openai-completions"
            source = {"baseUrl": self.settings.base_url, "apiKey": PLACEHOLDER_KEY, "api": api}
            client.config.put(*provider, value={**source, "models": [{"id": model, "name": model}]})
            model = f"{_PROVIDER}/{model}"
        if model:
            client.config.put("agents", "defaults", "model", value=model)
        client.config.put("agents", "defaults", "skipBootstrap", value=True)
        client.config.put("update", "checkOnStart", value=False)

    def arguments(self, prompt: str, session: str) -> list[str]:
        # Not `agent exec`, which cannot be resumed.
        options = ["agent", "--local", "--json", "--timeout=0", f"--session-id={session or uuid.uuid4()}"]
        return [*options, f"--message={prompt}"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        end = _last(event for event in _objects(output) if "payloads" in event)
        meta, payloads = end.get("meta", {}), end.get("payloads") or []
        failed = not end or meta.get("error") or meta.get("aborted") or _last(iter(payloads)).get("isError")
        text = "\n".join(payload.get("text") or "" for payload in payloads)
        return FinalAnswer(not failed, text, meta.get("agentMeta", {}).get("sessionId", ""))


class HermesAdapter(Adapter):
    def configure(self, client: Client) -> None:
        if self.settings.model:
            client.config.put("model", "default", value=self.settings.model)
        if self.settings.service:
            mode = "anthropic_messages" if self.settings.api == "anthropic" else "chat_completions"
            source = {"provider": "custom", "base_url": self.settings.base_url, "api_key": PLACEHOLDER_KEY}
            for key, value in (source | {"api_mode": mode}).items():
                client.config.put("model", key, value=value)
            if client.config.get("model", "context_length") is None:  # the gateway refuses its probes
                client.config.put("model", "context_length", value=_CONTEXT_TOKENS)
        for download in ("allow_lazy_installs", "tirith_enabled"):  # each would fetch unpinned software
            client.config.put("security", download, value=False)

    def arguments(self, prompt: str, session: str) -> list[str]:
        # Not `--oneshot`, which does not wait for the vault's tools, and exits 0 on an API error.
        return ["chat", "--quiet", "--yolo", *_option("--resume", session), f"--query={prompt}"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        sessions = re.findall(r"^session_id: (\S+)$", (folder / "log").read_text("utf-8", "replace"), re.M)
        return FinalAnswer(True, output, ["", *sessions][-1])


class CodexAdapter(Adapter):
    def configure(self, client: Client) -> None:
        if self.settings.service:
            source = {"name": _PROVIDER, "base_url": self.settings.base_url, "wire_api": "responses"}
            for key, value in {**source, "supports_websockets": False}.items():
                client.config.put("model_providers", _PROVIDER, key, value=value)
            client.config.put("model_provider", value=_PROVIDER)
            if (
                client.config.get("web_search") is None
            ):  # where egress is restricted, it would fail every call
                client.config.put("web_search", value="disabled")
        else:
            client.config.drop_if("model_provider", value=_PROVIDER)
        client.config.put("check_for_update_on_startup", value=False)
        client.config.put("features", "plugins", value=False)

    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--json", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        return ["exec", *options, *self.model_options, *(["resume", session] if session else []), "-"]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        events = list(_objects(output))
        end = _last(event for event in events if event.get("type") in ("turn.completed", "turn.failed"))
        items = (event.get("item", {}) for event in events)
        message = _last(item for item in items if item.get("type") == "agent_message")
        session = _last(event for event in events if "thread_id" in event).get("thread_id", "")
        text = end.get("error", {}).get("message") or message.get("text", "")
        return FinalAnswer(end.get("type") == "turn.completed", text, session)


class GeminiAdapter(Adapter):
    def configure(self, client: Client) -> None:
        if self.settings.service:
            client.config.put("security", "auth", "selectedType", value="gemini-api-key")
        client.config.put("general", "enableAutoUpdate", value=False)
        client.config.put("general", "enableAutoUpdateNotification", value=False)
        client.config.put("privacy", "usageStatisticsEnabled", value=False)

    def arguments(self, prompt: str, session: str) -> list[str]:
        options = ["--output-format=json", "--approval-mode=yolo", "--skip-trust"]
        return [*options, *self.model_options, *_option("--resume", session)]

    def answer(self, output: str, folder: Path) -> FinalAnswer:
        end = _last(_objects(output))
        text = end.get("error", {}).get("message") or end.get("response", "")
        return FinalAnswer("response" in end and "error" not in end, text, end.get("session_id", ""))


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


def _option(name: str, value: str) -> list[str]:
    return [f"{name}={value}"] if value else []


def _objects(output: str) -> Iterator[dict[str, Any]]:
    """The JSON objects that start a line. Programs print warnings between them, and a long output is cut."""
    for opening in re.finditer(r"^\{", output, re.MULTILINE):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder().raw_decode(output, opening.start())[0]


def _last(objects: Iterator[dict[str, Any]]) -> dict[str, Any]:
    return [{}, *objects][-1]
