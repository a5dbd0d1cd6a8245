"""Warnings about the user's own settings that keep a program from using the server."""

import json

import pytest

CLAUDE, GEMINI = ".claude/settings.json", ".gemini/settings.json"
OPENCLAW, HERMES = ".openclaw/openclaw.json", ".hermes/config.yaml"
CODEX_ENTRY = '[mcp_servers.kb]\ncommand = "kb"\nargs = ["serve"]\n'


@pytest.mark.parametrize(
    ("client", "file", "settings", "named"),
    [
        ("gemini", GEMINI, {"mcp": {"allowed": ["github"]}}, "kb is not in mcp.allowed"),
        ("gemini", GEMINI, {"mcp": {"excluded": ["KB"]}}, "mcp.excluded"),
        ("gemini", GEMINI, {"mcp": {"allowed": ["github", "KB"], "excluded": ["kb2"]}}, None),
        ("gemini", GEMINI, {"mcp": {"allowed": []}}, None),
        ("gemini", GEMINI, {"mcp": "odd"}, None),
        ("gemini", ".gemini/mcp-server-enablement.json", {"kb": {"enabled": False}}, "gemini mcp enable kb"),
        ("claude-code", CLAUDE, {"deniedMcpServers": [{"serverName": "kb"}]}, "deniedMcpServers"),
        ("claude-code", CLAUDE, {"allowedMcpServers": []}, "allowedMcpServers"),
        ("claude-code", CLAUDE, {"allowedMcpServers": [{"serverName": "kb"}]}, None),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["mcp__*"]}}, "permissions.deny"),
        ("claude-code", CLAUDE, {"permissions": {"deny": ["Bash(*)", "mcp__kbx"]}}, None),
        ("claude-code", CLAUDE, "{broken", None),
        ("claude-code", ".claude.json", {"projects": {"/srv": {"disabledMcpServers": ["kb"]}}}, "in /srv"),
        ("openclaw", OPENCLAW, {"tools": {"deny": ["bundle-mcp"]}}, "tools.deny"),
        ("openclaw", OPENCLAW, {"tools": {"profile": "minimal"}}, "kb__* is not in tools.alsoAllow"),
        ("openclaw", OPENCLAW, {"tools": {"allow": ["exec", "kb__*"]}}, None),
        ("hermes", HERMES, "agent:\n  disabled_toolsets: [kb]\n", "disabled_toolsets"),
        ("hermes", HERMES, "platform_toolsets:\n  cli: [no_mcp]\n", "no_mcp"),
        ("hermes", HERMES, "mcp_servers:\n  git: {}\nplatform_toolsets:\n  cli: [git]\n", "toolsets.cli"),
        ("hermes", HERMES, "platform_toolsets:\n  cli: [web]\n", None),
        ("codex", ".codex/config.toml", CODEX_ENTRY + 'disabled_tools = ["write_note"]', "hides write_note."),
        ("codex", ".codex/config.toml", CODEX_ENTRY + 'enabled_tools = ["read_note"]', "hides search_notes"),
    ],
)
def test_a_setting_that_blocks_the_server_is_named(user, client, file, settings, named):
    path = user.write(file, settings if isinstance(settings, str) else json.dumps(settings))
    assert user.connect(client, "--json") == 0
    warnings = json.loads(user.out)["clients"][0]["warnings"]
    assert [text.startswith(str(path)) and named in text for text in warnings] == ([True] if named else [])


def test_what_unattended_admits_is_not_warned_of(user):
    user.write(OPENCLAW, json.dumps({"tools": {"profile": "minimal"}}))
    assert (user.connect("openclaw", "--unattended"), user.err) == (0, "")
