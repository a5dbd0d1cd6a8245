"""The user's settings that keep an agent program from using the server. They are reported, not changed."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from kbvault.clients.base import SERVER_NAME, Client
from kbvault.clients.document import SettingsFile
from kbvault.clients.programs import ClaudeCode, Codex, Gemini, Hermes, OpenClaw
from kbvault.errors import VaultError
from kbvault.tools.registry import TOOLS


def warnings_for(client: Client) -> list[str]:
    """List what blocks a registered server. A file or a key that cannot be read stops no registration."""
    warnings: list[str] = []
    if _value(client.config, *client.entry, "enabled") is False:
        warnings.append(f"{client.config.path}: the entry is switched off; set enabled to true to use it.")
    with suppress(VaultError):
        for warning in _CHECKS[type(client)](client):
            warnings.append(warning)
    return warnings


def _claude_code(client: ClaudeCode) -> Iterator[str]:
    for folder in _keys(client.config, "projects"):
        if SERVER_NAME in _list(client.config, "projects", folder, "disabledMcpServers"):
            yield f"{client.config.path}: {SERVER_NAME} is disabled in {folder}. Enable it there with /mcp."
    settings, entry = client.settings(), client.config.get(*client.entry)
    by_name, by_command = {"serverName": SERVER_NAME}, {"serverCommand": [entry["command"], *entry["args"]]}
    if any(rule in (by_name, by_command) for rule in _list(settings, "deniedMcpServers")):
        yield _denied(settings, "deniedMcpServers")
    if isinstance(allowed := _value(settings, "allowedMcpServers"), list):
        # Once the list holds a command, a name no longer admits a local server.
        has_commands = any(isinstance(rule, dict) and "serverCommand" in rule for rule in allowed)
        if (by_command if has_commands else by_name) not in allowed:
            yield _left_out(settings, "allowedMcpServers")
    if _matching(_list(settings, "permissions", "deny"), [client.rule, *_tool_names(f"{client.rule}__")]):
        yield _denied(settings, "permissions.deny")


def _openclaw(client: OpenClaw) -> Iterator[str]:
    config, names = client.config, ["bundle-mcp", "group:plugins", *_tool_names(f"{SERVER_NAME}__")]
    for policy in (client.general_policy, client.sandbox_policy):
        if _matching(_list(config, *policy, "deny"), names):
            yield _denied(config, ".".join([*policy, "deny"]))
    allowed = _list(config, "tools", "allow")
    is_limited = allowed or _value(config, "tools", "profile") == "minimal"
    if is_limited and not _matching([*allowed, *_list(config, "tools", "alsoAllow")], names):
        yield _left_out(config, "tools.allow" if allowed else "tools.alsoAllow", client.rule)
    yield from _tool_filter(client, "toolFilter.include", "toolFilter.exclude")


def _hermes(client: Hermes) -> Iterator[str]:
    config, names = client.config, [SERVER_NAME, f"mcp-{SERVER_NAME}"]
    if _matching(_list(config, "agent", "disabled_toolsets"), names):
        yield _denied(config, "agent.disabled_toolsets")
    for platform in _keys(config, "platform_toolsets"):
        toolsets = _list(config, "platform_toolsets", platform)
        if "no_mcp" in toolsets:
            yield _denied(config, f"no_mcp in platform_toolsets.{platform}")
        # Naming one server there leaves out the others.
        elif _matching(toolsets, _keys(config, *client.servers)) and not _matching(toolsets, names):
            yield _left_out(config, f"platform_toolsets.{platform}")
    yield from _tool_filter(client, "tools.include", "tools.exclude")


def _codex(client: Codex) -> Iterator[str]:
    return _tool_filter(client, "enabled_tools", "disabled_tools")


def _gemini(client: Gemini) -> Iterator[str]:
    config = client.config
    allowed, excluded = (
        [str(name).strip().lower() for name in _list(config, "mcp", key)] for key in ("allowed", "excluded")
    )
    if allowed and SERVER_NAME not in allowed:
        yield _left_out(config, "mcp.allowed")
    if SERVER_NAME in excluded:
        yield _denied(config, "mcp.excluded")
    yield from _tool_filter(client, "includeTools", "excludeTools")
    switches = client.open(config.path.with_name("mcp-server-enablement.json"), "JSON")
    if _value(switches, SERVER_NAME, "enabled") is False:
        yield f"{switches.path}: {SERVER_NAME} is disabled. Run `gemini mcp enable {SERVER_NAME}`."


def _tool_filter(client: Client, include: str, exclude: str) -> Iterator[str]:
    """Check the two lists in the entry that choose among the server's tools."""
    included, excluded = (_list(client.config, *client.entry, *key.split(".")) for key in (include, exclude))
    for key, hidden in (
        (include, [tool for tool in TOOLS if included and not _matching(included, [tool])]),
        (exclude, _matching(excluded, list(TOOLS))),
    ):
        if hidden:
            yield f"{client.config.path}: {key} in the entry hides {', '.join(hidden)}. Remove that list."


def _denied(document: SettingsFile, setting: str) -> str:
    return f"{document.path}: {setting} blocks {SERVER_NAME} or some of its tools. Remove that rule."


def _left_out(document: SettingsFile, setting: str, name: str = SERVER_NAME) -> str:
    return f"{document.path}: {name} is not in {setting}, so the agent will not get its tools. Add it there."


def _tool_names(prefix: str) -> list[str]:
    return [prefix + tool for tool in TOOLS]


def _matching(patterns: list[Any], names: list[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(str(name), str(pattern)) for pattern in patterns)]


def _value(document: SettingsFile, *path: str) -> Any:
    with suppress(VaultError):
        return document.get(*path)
    return None


def _list(document: SettingsFile, *path: str) -> list[Any]:
    value = _value(document, *path)
    return value if isinstance(value, list) else []


def _keys(document: SettingsFile, *path: str) -> list[str]:
    value = _value(document, *path)
    return list(value) if isinstance(value, dict) else []


_CHECKS: dict[type[Client], Callable[[Any], Iterator[str]]] = {
    ClaudeCode: _claude_code,
    OpenClaw: _openclaw,
    Hermes: _hermes,
    Codex: _codex,
    Gemini: _gemini,
}
