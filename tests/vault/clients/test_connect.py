"""What each client ends up with."""

import json
import subprocess
import sys
import tomllib

import pytest
from ruamel.yaml import YAML

from kbvault.clients import CLIENT_NAMES
from kbvault.clients.programs import PROGRAMS

OPENCLAW = ".openclaw/openclaw.json"


def test_every_name_has_a_program():
    assert tuple(PROGRAMS) == CLIENT_NAMES


def test_a_new_home_gets_the_entries_and_no_permission(user):
    assert user.connect(*CLIENT_NAMES) == 0

    entry = {"command": str(user.kb), "args": ["serve", "--vault", str(user.vault)]}
    assert user.read_json(".claude.json") == {"mcpServers": {"kb": {**entry, "type": "stdio"}}}
    assert user.read_json(OPENCLAW) == {"mcp": {"servers": {"kb": {**entry, "requestTimeoutMs": 60000}}}}
    assert YAML().load(user.read(".hermes/config.yaml")) == {"mcp_servers": {"kb": entry}}
    assert tomllib.loads(user.read(".codex/config.toml")) == {
        "mcp_servers": {"kb": {**entry, "startup_timeout_sec": 60, "tool_timeout_sec": 120}}
    }
    assert user.read_json(".gemini/settings.json") == {"mcpServers": {"kb": {**entry, "timeout": 60000}}}
    assert len(user.files()) == 5
    assert {path.stat().st_mode & 0o777 for path in user.home.rglob("*")} == {0o600, 0o700}


def test_unattended_allows_the_vault_tools_alone(user):
    assert user.connect(*CLIENT_NAMES, "--unattended") == 0

    assert user.read_json(".claude/settings.json") == {"permissions": {"allow": ["mcp__kb"]}}
    openclaw = user.read_json(OPENCLAW)
    assert openclaw["tools"] == {"sandbox": {"tools": {"alsoAllow": ["kb__*"]}}}
    assert openclaw["mcp"]["servers"]["kb"]["codex"] == {"defaultToolsApprovalMode": "approve"}
    codex = tomllib.loads(user.read(".codex/config.toml"))
    assert list(codex) == ["mcp_optional_startup_grace_ms", "mcp_servers"]
    assert codex["mcp_servers"]["kb"]["default_tools_approval_mode"] == "approve"
    assert user.read_json(".gemini/settings.json")["mcpServers"]["kb"]["trust"] is True
    assert user.read_json(".gemini/trustedFolders.json") == {
        str(user.home): "TRUST_FOLDER",
        str(user.vault): "DO_NOT_TRUST",
    }


def test_permission_stays_until_it_is_taken_back(user):
    user.write(".claude/settings.json", '{"permissions": {"allow": ["Bash(ls)"]}}')
    user.connect(*CLIENT_NAMES)
    attended = user.files()
    user.connect(*CLIENT_NAMES, "--unattended")
    assert user.connect(*CLIENT_NAMES, "--check") == 0

    assert user.connect(*CLIENT_NAMES, "--no-unattended") == 0

    files = user.files()
    del files[".gemini/trustedFolders.json"]
    assert files == attended


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"allow": ["read"]}, {"allow": ["read", "kb__*"]}),
        ({"profile": "minimal"}, {"profile": "minimal", "alsoAllow": ["kb__*"]}),
        ({"profile": "coding"}, {"profile": "coding"}),
        ({"allow": ["kb__*"]}, {"allow": ["kb__*"]}),
    ],
)
def test_openclaw_never_gets_both_lists_nor_an_emptied_one(user, before, after):
    sandbox = {"tools": {"allow": ["exec"]}}
    user.write(OPENCLAW, json.dumps({"tools": {**before, "sandbox": sandbox}}))

    user.connect("openclaw", "--unattended")
    assert user.read_json(OPENCLAW)["tools"] == {**after, "sandbox": {"tools": {"allow": ["exec", "kb__*"]}}}

    user.run("openclaw", "--remove")
    assert user.read_json(OPENCLAW) == {"tools": {**before, "sandbox": sandbox}}


def test_the_users_own_startup_wait_stays(user):
    user.write(".codex/config.toml", "mcp_optional_startup_grace_ms = 0\n")
    user.connect("codex", "--unattended")
    user.run("codex", "--remove")
    assert user.read(".codex/config.toml") == "mcp_optional_startup_grace_ms = 0\n"


def test_a_schema_directive_stays_first(user):
    user.write(".codex/config.toml", "#:schema config.json\n[history]\n")
    user.connect("codex", "--unattended")
    assert user.read(".codex/config.toml").startswith(
        "#:schema config.json\nmcp_optional_startup_grace_ms = "
    )


def test_a_home_that_gemini_distrusts_stays_so(user):
    user.write(".gemini/trustedFolders.json", json.dumps({str(user.home): "DO_NOT_TRUST"}))
    assert user.connect("gemini", "--unattended") == 0
    assert user.read_json(".gemini/trustedFolders.json")[str(user.home)] == "DO_NOT_TRUST"
    assert "is not trusted" in user.err


def test_a_new_vault_keeps_what_the_user_added_to_the_entry(user):
    own = {"env": {"A": "1"}, "requestTimeoutMs": 5, "enabled": False}
    old = {"command": "/old/kb", "args": ["serve", "--vault", "/old", "--agent", "zoé"], **own}
    user.write(OPENCLAW, json.dumps({"mcp": {"servers": {"kb": old}}}))

    assert user.connect("openclaw") == 0

    arguments = ["serve", "--vault", str(user.vault), "--agent", "zoé"]
    assert user.read_json(OPENCLAW)["mcp"]["servers"]["kb"] == {
        "command": str(user.kb),
        "args": arguments,
        **own,
    }
    assert "switched off" in user.err


def test_another_server_named_kb_is_neither_replaced_nor_removed(user):
    user.write(".claude.json", '{"mcpServers": {"kb": {"command": "npx", "args": ["other"]}}}')
    user.write(".claude/settings.json", '{"permissions": {"allow": ["mcp__kb"]}}')
    before = user.files()

    assert user.connect("claude-code") == 2
    assert "another MCP server is already named kb" in user.err
    assert user.run("claude-code", "--remove") == 0
    assert "so it stays" in user.err
    assert user.files() == before


def test_check_tells_the_truth_and_writes_nothing(user):
    assert user.connect("codex", "--check", "--json") == 3
    foreseen = json.loads(user.out)
    assert list(user.home.iterdir()) == []

    assert user.connect("codex", "--json") == 0
    assert json.loads(user.out) == foreseen
    files = [str(user.home / ".codex/config.toml")]
    assert foreseen == {
        "changed": True,
        "clients": [{"name": "codex", "connected": True, "changed": True, "files": files, "warnings": []}],
    }
    assert user.connect("codex", "--check") == 0
    assert user.out == "codex: already connected\n"


def test_only_removes_the_others_and_passes_over_their_broken_files(user):
    user.connect("claude-code", "--unattended")
    user.write(".codex/config.toml", "= broken")

    assert user.connect("--only", "Hermes") == 0

    assert user.read_json(".claude.json") == user.read_json(".claude/settings.json") == {}
    assert "codex was left as it is" in user.err
    assert set(user.files()) == {
        ".claude.json",
        ".claude/settings.json",
        ".codex/config.toml",
        ".hermes/config.yaml",
    }


@pytest.mark.parametrize(
    ("client", "variable", "files"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", {"x/.claude.json", "x/settings.json"}),
        ("openclaw", "OPENCLAW_CONFIG_PATH", {"x"}),
        ("openclaw", "OPENCLAW_STATE_DIR", {"x/openclaw.json"}),
        ("openclaw", "OPENCLAW_HOME", {"x/.openclaw/openclaw.json"}),
        ("hermes", "HERMES_HOME", {"x/config.yaml"}),
        ("codex", "CODEX_HOME", {"x/config.toml"}),
        ("gemini", "GEMINI_CLI_HOME", {"x/.gemini/settings.json", "x/.gemini/trustedFolders.json"}),
    ],
)
def test_the_clients_own_variables_move_the_files(user, monkeypatch, client, variable, files):
    monkeypatch.setenv(variable, str(user.home / "x"))
    assert user.connect(client, "--unattended") == 0
    assert set(user.files()) == files


def test_the_vault_becomes_an_absolute_path(user, monkeypatch):
    monkeypatch.chdir(user.vault)
    assert user.run("claude-code", "--vault", ".") == 0
    assert user.read_json(".claude.json")["mcpServers"]["kb"]["args"][-1] == str(user.vault)


def test_the_machines_vault_is_the_default_and_need_not_be_mounted(user, tmp_path):
    (tmp_path / "machine.json").write_text(
        '{"version": 1, "vault": "/home/nobody/kb", "require_mount": true}'
    )
    assert user.run("claude-code") == 0
    assert user.read_json(".claude.json")["mcpServers"]["kb"]["args"][-1] == "/home/nobody/kb"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name at least one client"),
        (["claude"], "did you mean claude-code?"),
        (["codex"], "No vault given"),
        (["codex", "--vault", "/no/such/folder"], "no such folder"),
        (["codex", "--remove", "--only"], "--remove goes with neither"),
    ],
)
def test_bad_usage(user, arguments, message):
    assert user.run(*arguments) == 2
    assert message in user.err
    assert user.files() == {}


@pytest.mark.parametrize(
    ("client", "folder", "message"),
    [
        ("gemini", "a$b", "variable"),
        ("hermes", "${HOME}", "variable"),
        ("codex", "a\nb", "control character"),
    ],
)
def test_a_path_that_the_client_would_misread_is_refused(user, client, folder, message):
    (user.vault / folder).mkdir()
    assert user.run(client, "--vault", str(user.vault / folder)) == 2
    assert message in user.err
    assert user.files() == {}


def test_absent_files_load_no_slow_parser(user):
    code = "import sys; from kbvault.cli import main; main(['connect', *sys.argv[1:]]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "claude-code", "--only", "--vault", user.vault]
    modules = set(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split())
    assert "kbvault.clients.programs" in modules
    assert not modules & {"ruamel.yaml", "tomlkit", "mcp", "pydantic"}
