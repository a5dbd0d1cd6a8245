"""Points each agent program at the gateway, tells it of its model, and turns off onboarding and self-update.

Every other setting in its files is the operator's, and stays.
"""

import re
from typing import Any

from kbguest import memory_setup, server_setup
from kbguest.tunables import Tunables
from kbvault.clients.base import Client
from kbvault.clients.programs import ClaudeCode
from kbwire.programs import PLACEHOLDER_KEY, WORK_FOLDER, ProgramSettings

_PROVIDER = "kbfleet"
# By their makers' own names. A router's names, such as openai/gpt-6, and the open gpt-oss do not match.
_OPENAI_REASONERS = re.compile(r"gpt-([5-9]|[1-2]\d)|o\d($|-)", re.IGNORECASE)
_OPENAI_ELDERS = re.compile(r"gpt-[34]", re.IGNORECASE)
_CLAUDE_REASONERS = re.compile(r"claude-[a-z]+-\d", re.IGNORECASE)
_REASONER_OUTPUT_TOKENS = 32_000  # which all of those allow
_HERMES_CONTEXT_TOKENS = 200_000  # it would ask the service, and the gateway refuses that
_HERMES_TURNS = 10_000  # in place of 90: as with the other programs, the time limit and the budget end a task
_GEMINI_CONTEXT_TOKENS = 1 << 20  # what it assumes of a model, with no setting


def configure(settings: ProgramSettings, client: Client) -> None:
    tunables = Tunables(client)
    for set_up in (*_SETUPS[settings.program], server_setup.configure):
        set_up(settings, client, tunables)


def _claude_code(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    assert isinstance(client, ClaudeCode)
    client.config.put("hasCompletedOnboarding", value=True)
    client.config.add_item("customApiKeyResponses", "approved", item=PLACEHOLDER_KEY[-20:])
    tunables.set(client.settings(), "skipWebFetchPreflight", default=True)  # which asks Anthropic directly
    for kind, size in (("CONTEXT", settings.context_tokens), ("OUTPUT", settings.output_tokens)):
        tunables.set(client.settings(), "env", f"CLAUDE_CODE_MAX_{kind}_TOKENS", declared=size and str(size))


def _openclaw(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config, model, defaults = client.config, settings.model, ("agents", "defaults")
    if settings.service:
        apis = {
            "anthropic": "anthropic-messages",
            "responses": "openai-responses",
            "chat": "openai-completions",
        }
        provider = ("models", "providers", _PROVIDER)
        source = {"baseUrl": settings.base_url, "apiKey": PLACEHOLDER_KEY, "api": apis[_call(settings)]}
        for key, value in source.items():
            config.put(*provider, key, value=value)
        listed = config.items(*provider, "models")
        if not all(isinstance(entry, dict) for entry in listed):
            raise config.refusal(f"each of {'.'.join(provider)}.models must hold keys and their values")
        if all(entry.get("id") != model for entry in listed):
            listed = [*listed, {"id": model, "name": model}]
        listed = [
            _openclaw_model(settings, one, tunables) if one.get("id") == model else one for one in listed
        ]
        config.put(*provider, "models", value=listed)
        model = f"{_PROVIDER}/{model}"
    if model:
        has_fallbacks = isinstance(config.get(*defaults, "model"), dict)
        config.put(*defaults, "model", *["primary"] * has_fallbacks, value=model)
    config.put(*defaults, "cwd", value=".")  # so that its tools work where it is started, as a task needs
    # Its instructions and memory are in `workspace`, which moves only while empty.
    is_settled = any((config.path.parent / "workspace").rglob("*.md"))
    tunables.set(config, *defaults, "workspace", default=None if is_settled else f"~/{WORK_FOLDER}")
    tunables.set(config, *defaults, "skipBootstrap", default=True)
    config.put("update", "checkOnStart", value=False)


def _openclaw_model(settings: ProgramSettings, entry: dict[str, Any], tunables: Tunables) -> dict[str, Any]:
    """Left bare, an entry means no thinking, no images and answers of 8,192 tokens."""
    known: dict[str, Any] = {}
    if _OPENAI_REASONERS.match(settings.model) or _CLAUDE_REASONERS.match(settings.model):
        known = {"reasoning": True, "input": ["text", "image"], "maxTokens": _REASONER_OUTPUT_TOKENS}
    declared = {"contextWindow": settings.context_tokens, "maxTokens": settings.output_tokens}
    chosen = {
        key: tunables.choose(f"{settings.model} {key}", entry.get(key), declared.get(key), known.get(key))
        for key in ("reasoning", "input", *declared)
    }
    return {key: value for key, value in (entry | chosen).items() if value is not None}


def _hermes(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config = client.config
    if settings.model:
        config.put("model", "default", value=settings.model)
    if settings.service:
        modes = {
            "anthropic": "anthropic_messages",
            "responses": "codex_responses",
            "chat": "chat_completions",
        }
        source = {
            "base_url": settings.base_url,
            "api_key": PLACEHOLDER_KEY,
            "api_mode": modes[_call(settings)],
        }
        for key, value in source.items():
            config.put("providers", _PROVIDER, key, value=value)
            config.put("model", key, value=value)
        config.put("model", "provider", value=f"custom:{_PROVIDER}")  # plain `custom` never calls Responses
    elif config.get("model", "provider") == f"custom:{_PROVIDER}":
        for key in ("provider", "base_url", "api_key", "api_mode"):
            config.drop("model", key)
    context = _HERMES_CONTEXT_TOKENS if settings.service else None
    tunables.set(config, "model", "context_length", declared=settings.context_tokens, default=context)
    tunables.set(config, "model", "max_tokens", declared=settings.output_tokens)
    tunables.set(config, "agent", "max_turns", default=None if config.get("max_turns") else _HERMES_TURNS)
    for download in ("allow_lazy_installs", "tirith_enabled"):  # each would fetch unpinned software
        tunables.set(config, "security", download, default=False)


def _codex(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config = client.config
    if settings.service:
        source = {"name": _PROVIDER, "base_url": settings.base_url, "wire_api": "responses"}
        for key, value in {**source, "supports_websockets": False}.items():
            config.put("model_providers", _PROVIDER, key, value=value)
        config.put("model_provider", value=_PROVIDER)
        tunables.set(config, "web_search", default="disabled")  # under restricted egress, it fails every call
    else:
        config.drop_if("model_provider", value=_PROVIDER)
    # It asks for no output size.
    tunables.set(config, "model_context_window", declared=settings.context_tokens)
    config.put("check_for_update_on_startup", value=False)
    tunables.set(config, "features", "plugins", default=False)


def _gemini(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config = client.config
    if settings.service:
        config.put("security", "auth", "selectedType", value="gemini-api-key")
    config.put("general", "enableAutoUpdate", value=False)
    config.put("general", "enableAutoUpdateNotification", value=False)
    tunables.set(config, "privacy", "usageStatisticsEnabled", default=False)
    half_full = settings.context_tokens and settings.context_tokens / 2 / _GEMINI_CONTEXT_TOKENS
    tunables.set(config, "model", "compressionThreshold", declared=half_full)
    limit = {"generateContentConfig": {"maxOutputTokens": settings.output_tokens}}
    override = {"match": {"overrideScope": "core"}, "modelConfig": limit} if settings.output_tokens else None
    tunables.set_item(config, "modelConfigs", "customOverrides", declared=override)


def _call(settings: ProgramSettings) -> str:
    """OpenAI's current models take tools only through Responses, which many other servers lack."""
    if settings.api == "anthropic":
        return "anthropic"
    if _OPENAI_ELDERS.match(settings.model):  # they refuse the reasoning that Hermes asks for in Responses
        return "chat"
    return settings.openai_call or ("responses" if _OPENAI_REASONERS.match(settings.model) else "chat")


_SETUPS = {
    "claude-code": (_claude_code, memory_setup.claude_code),
    "openclaw": (_openclaw, memory_setup.openclaw),
    "hermes": (_hermes, memory_setup.hermes),
    "codex": (_codex, memory_setup.codex),
    "gemini": (_gemini, memory_setup.gemini),
}
