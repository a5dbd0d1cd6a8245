"""Gives each program its standing instructions and the vault as its memory, with the hook for known errors.

Only a VM gets these settings. `kb connect` leaves a person's own as they are.
"""

import hashlib
import json
import shlex
from pathlib import Path
from typing import Any

from kbguest.marked_text import verbatim, with_part
from kbguest.tunables import Tunables
from kbvault.clients.base import SERVER_NAME, Client
from kbvault.clients.programs import ClaudeCode
from kbvault.tools.registry import INSTRUCTIONS, TOOLS
from kbwire.programs import ProgramSettings

PLUGIN = "kbfleet"
SERVER_WAIT_MS = 120_000  # for a server, which may start cold on a busy VM
_HOOK_SECONDS = 10  # the hook keeps a far shorter deadline of its own
# Some servers, such as llama.cpp, drop the tools that Codex sends in a namespace.
_BY_COMMAND = (
    "If you lack those tools, use the shell: `kb search WORDS`, `kb read PATH`, `kb resume PROJECT`, "
    "`kb write PATH --content TEXT`, `kb rate PATH worked`."
)
# Gemini CLI can drop its text on private memory only with the section that holds it, which also has these.
_GEMINI_RULES = """\
- Be brief. After a tool's result, call another tool or answer: never send an empty reply.
- Run independent tool calls together, but edit a file only once in a turn.
- Use commands that end by themselves and ask nothing. Say first what one will change.
- Never expose, log or commit a secret. Do not retry a call that was declined."""


def claude_code(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    assert isinstance(client, ClaudeCode)
    file = client.settings()
    standing = client.open_text(file.path.with_name("CLAUDE.md"))
    standing.text = with_part(standing.text, verbatim(settings.instructions))
    tunables.set(client.config, *client.entry, "alwaysLoad", default=True)
    for limit in ("CLAUDE_CODE_MCP_STARTUP_WAIT_MS", "MCP_TIMEOUT"):
        tunables.set(file, "env", limit, default=str(SERVER_WAIT_MS))
    tunables.set(file, "autoMemoryEnabled", default=_off_unless_private(settings))
    hook = _hook_group(settings, client, "Bash", _HOOK_SECONDS)
    tunables.keep_item("hook", file, "hooks", "PostToolUseFailure", item=hook)


def codex(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config, home = client.config, client.config.path.parent
    tunables.set(config, *client.entry, "omit_tools_from", default=["deferred"])
    tunables.set(config, "features", "memories", default=settings.private_memory or None)
    override = client.open_text(home / "AGENTS.override.md")  # which it reads in place of the other
    for standing in (client.open_text(home / "AGENTS.md"), *[override] * bool(override.text.strip())):
        standing.text = with_part(standing.text, f"{INSTRUCTIONS}\n{_BY_COMMAND}", settings.instructions)

    hooks = client.open(home / "hooks.json", "JSON")
    hook = _hook_group(settings, client, "Bash", _HOOK_SECONDS)
    tunables.keep_item("hook", hooks, "hooks", "PostToolUse", item=hook)
    # Codex runs a hook only once its digest is listed. Its flag to skip that would admit a repository's too.
    place = hook and f"{hooks.path}:post_tool_use:{hooks.items('hooks', 'PostToolUse').index(hook)}:0"
    if (earlier := tunables.swap("trusted hook", place)) and earlier != place:
        config.drop("hooks", "state", earlier, "trusted_hash")
    if hook and place:
        config.put("hooks", "state", place, "trusted_hash", value=_codex_digest(hook))


def _codex_digest(group: dict[str, Any]) -> str:
    identity = group | {"event_name": "post_tool_use", "hooks": [group["hooks"][0] | {"async": False}]}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def gemini(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    standing = client.open_text(client.config.path.with_name("GEMINI.md"))
    rules = "" if settings.private_memory else _GEMINI_RULES
    standing.text = with_part(standing.text, rules, verbatim(settings.instructions))
    hook = _hook_group(settings, client, "run_shell_command", _HOOK_SECONDS * 1000)
    tunables.keep_item("hook", client.config, "hooks", "AfterTool", item=hook)


def hermes(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config = client.config
    own = str(config.get("agent", "system_prompt") or "")  # it does not read a server's instructions
    config.put("agent", "system_prompt", value=with_part(own, INSTRUCTIONS))
    tunables.set(config, "tools", "tool_search", "enabled", default="off")  # which a small context turns on
    for kind in ("memory_enabled", "user_profile_enabled"):
        tunables.set(config, "memory", kind, default=_off_unless_private(settings))
    is_private = config.get("memory", "memory_enabled") is not False
    for toolset in ("memory", "session_search"):
        tunables.keep_item(
            toolset, config, "agent", "disabled_toolsets", item=None if is_private else toolset
        )

    folder = config.path.parent / "plugins" / PLUGIN
    client.open(folder / "plugin.yaml", "YAML").put("name", value=PLUGIN)
    given = {"private": is_private, "instructions": settings.instructions}
    _copy_plugin(client, "hermes_plugin.py", folder / "__init__.py", _hook(settings, client), **given)
    config.add_item("plugins", "enabled", item=PLUGIN)


def openclaw(settings: ProgramSettings, client: Client, tunables: Tunables) -> None:
    config, is_private = client.config, settings.private_memory
    tunables.set(config, *client.entry, "connectionTimeoutMs", default=SERVER_WAIT_MS)
    tunables.set(config, "plugins", "slots", "memory", default=None if is_private else "none")
    flush = ("agents", "defaults", "compaction", "memoryFlush", "enabled")
    tunables.set(config, *flush, default=_off_unless_private(settings))
    tunables.set(config, "skills", "workshop", "autonomous", "mode", default=None if is_private else "off")
    tunables.keep_item("workshop", config, "tools", "deny", item=None if is_private else "skill_workshop")

    folder = config.path.parent / "plugins" / PLUGIN
    manifest = {
        "id": PLUGIN,
        "activation": {"onStartup": True},
        "contracts": {"agentToolResultMiddleware": ["openclaw"]},
        "configSchema": {"type": "object"},
    }
    client.open_text(folder / "openclaw.plugin.json").text = json.dumps(manifest)
    is_listed = config.get("tools", "toolSearch") is False
    text = INSTRUCTIONS if is_listed else f"{INSTRUCTIONS}\n{_openclaw_tools(settings)}"
    text = f"{text}\n\n{settings.instructions}".rstrip()
    _copy_plugin(
        client, "openclaw_plugin.mjs", folder / "index.mjs", _hook(settings, client), instructions=text
    )
    config.add_item("plugins", "load", "paths", item=str(folder))
    config.put("plugins", "entries", PLUGIN, "enabled", value=True)
    config.put("plugins", "entries", PLUGIN, "hooks", "allowConversationAccess", value=True)
    if config.items("plugins", "allow"):
        config.add_item("plugins", "allow", item=PLUGIN)


def _openclaw_tools(settings: ProgramSettings) -> str:
    """OpenClaw hides a server's tools behind a search. Without that search, its requests triple in size."""
    lines = [
        f"- {SERVER_NAME}__{tool.name}: {tool.description} "
        f"Arguments: {json.dumps(tool.input_schema(), separators=(',', ':'))}"
        for tool in TOOLS.values()
    ]
    if names := ", ".join(settings.mcp_servers):
        lines.append(f"You also have these MCP servers, whose tools tool_search finds by that name: {names}.")
    return "\n".join(["Call its tools with tool_call, by these ids. They need no tool_search.", *lines])


def _off_unless_private(settings: ProgramSettings) -> bool | None:
    return None if settings.private_memory else False


def _hook(settings: ProgramSettings, client: Client) -> list[str] | None:
    """`save` alone needs the hook too, to learn of new errors."""
    if not settings.reminders:
        return None
    quiet = [] if "known-error" in settings.reminders else ["--quiet"]
    return [client.config.get(*client.entry, "command"), "program", "remind", *quiet]


def _hook_group(settings: ProgramSettings, client: Client, tool: str, limit: int) -> dict[str, Any] | None:
    if not (hook := _hook(settings, client)):
        return None
    command = f"{shlex.join(hook)} || true"  # status 2, as from a broken Python, would hide the result
    return {"matcher": tool, "hooks": [{"type": "command", "command": command, "timeout": limit}]}


def _copy_plugin(client: Client, name: str, target: Path, hook: list[str] | None, **more: object) -> None:
    client.open_text(target).text = Path(__file__).with_name(name).read_text("utf-8")
    client.open_text(target.with_name("settings.json")).text = json.dumps({"hook": hook, **more})
