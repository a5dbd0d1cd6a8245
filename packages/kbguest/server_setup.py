"""Gives each program the MCP servers of the fleet file, beside the vault's and the operator's own."""

import shlex
from pathlib import Path
from typing import Any

from kbguest.memory_setup import SERVER_WAIT_MS
from kbguest.tunables import Tunables
from kbvault.clients.base import SERVER_NAME, Client
from kbvault.clients.document import SettingsFile
from kbvault.clients.programs import ClaudeCode, OpenClaw
from kbwire.programs import ProgramSettings

_LOGIN_ENVIRONMENT = "/etc/profile.d/kbfleet.sh"
# Beside a URL, so that the program speaks streamable HTTP to it.
_HTTP = {
    "claude-code": {"type": "http"},
    "openclaw": {"transport": "streamable-http"},
    "gemini": {"type": "http"},
}
# A server is waited for, shown and called unasked as the vault's is. The operator may then tune these.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "claude-code": {"alwaysLoad": True},
    "openclaw": {
        "connectionTimeoutMs": SERVER_WAIT_MS,
        "requestTimeoutMs": SERVER_WAIT_MS,
        "codex": {"defaultToolsApprovalMode": "approve"},
    },
    "hermes": {},
    "codex": {
        "startup_timeout_sec": SERVER_WAIT_MS // 1000,
        "default_tools_approval_mode": "approve",
        "omit_tools_from": ["deferred"],
    },
    "gemini": {"trust": True},
}


def configure(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config, declared = client.config, settings.mcp_servers
    launcher = client.open_text(config.path.with_name(f".kbfleet-{client.name}-servers.sh"))
    launcher.text = _launcher_text(settings)
    # Hermes drops the tools of a server that is named like a toolset of its own, such as browser or memory.
    suffix = "_mcp" if client.name == "hermes" else ""
    wanted = {name + suffix: _address(client, name, one.url, launcher.path) for name, one in declared.items()}
    earlier = tunables.swap("servers", wanted or None) or {}
    for name in sorted({*earlier, *wanted}):
        path = (*client.servers, name)
        if name in wanted:
            _put(client, path, wanted[name], is_ours=name in earlier)
        elif _leads_to(config.get(*path), earlier[name]):  # and the operator has not taken the name over
            config.drop(*path)
        for file, keys, rule in _permissions(client):
            is_needed = name in wanted and rule.format(SERVER_NAME) in file.items(*keys)
            item = rule.format(name) if is_needed else None
            tunables.keep_item(f"{name} in {'.'.join(keys)}", file, *keys, item=item)


def _address(client: Client, name: str, url: str, launcher: Path) -> dict[str, Any]:
    if url:
        return {"url": url, **_HTTP.get(client.name, {})}
    return {"command": "/bin/sh", "args": [str(launcher), f"server-{name}"]}


def _put(client: Client, path: tuple[str, ...], address: dict[str, Any], *, is_ours: bool) -> None:
    entry = client.config.get(*path)
    if entry and not (is_ours or _leads_to(entry, address)):
        problem = f"a server of your own is already named {path[-1]}"
        raise client.config.refusal(problem, "Remove it, or rename the one in `mcp_servers`, then apply.")
    # What was tuned for a command, such as its `env`, may be an error beside a URL.
    tuned = entry if isinstance(entry, dict) and ("url" in entry) == ("url" in address) else {}
    client.config.put(*path, value=_DEFAULTS[client.name] | tuned | address)


def _leads_to(entry: Any, address: dict[str, Any]) -> bool:
    return isinstance(entry, dict) and all(entry.get(key) == address.get(key) for key in ("url", "args"))


def _launcher_text(settings: ProgramSettings) -> str:
    """Four programs would expand variables in a command, and three would hide the proxy from it."""
    cases = [
        f"server-{name}) exec {shlex.join(server.command)} ;;"
        for name, server in settings.mcp_servers.items()
        if server.command
    ]
    opening = [
        "# Starts an MCP server of the fleet file. Apply rewrites this file.",
        f"[ ! -r {_LOGIN_ENVIRONMENT} ] || . {_LOGIN_ENVIRONMENT}",
    ]
    return "\n".join([*opening, 'case "$1" in', *cases, "esac\n"]) if cases else ""


def _permissions(client: Client) -> list[tuple[SettingsFile, tuple[str, ...], str]]:
    """List the places where a program may admit the vault's tools, with the form of its rule."""
    if isinstance(client, ClaudeCode):
        return [(client.settings(), ("permissions", "allow"), "mcp__{}")]
    if isinstance(client, OpenClaw):
        policies = (client.general_policy, client.sandbox_policy)
        return [(client.config, (*one, key), "{}__*") for one in policies for key in ("allow", "alsoAllow")]
    return []
