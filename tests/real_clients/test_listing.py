"""Each real program accepts the entry, beside a user's own commented settings, and reaches the server."""

import json
import re
from pathlib import Path

import pytest

from kbvault.tools import registry

SAMPLES = Path(__file__).parents[1] / "vault" / "clients" / "samples"

TOOLS = set(registry.TOOLS)


def test_claude_code(laptop):
    settings = json.loads((SAMPLES / "claude-code.json").read_text())
    # It checks a server's health only in a folder that the user trusts.
    settings["projects"] = {str(laptop.project): {"hasTrustDialogAccepted": True}}
    laptop.write(".claude.json", json.dumps(settings))
    laptop.connect("claude-code", "--unattended")

    listing = laptop.run("claude-code", "mcp", "list").stdout
    assert re.search(r"^kb: .* Connected$", listing, re.M)
    assert re.search(r"^météo: .*Failed to connect", listing, re.M)
    laptop.connect("claude-code", "--unattended", "--check")

    laptop.connect("claude-code", "--remove")
    assert laptop.run("claude-code", "mcp", "get", "kb").returncode == 1


def test_openclaw(laptop):
    laptop.write(".openclaw/openclaw.json", (SAMPLES / "openclaw.json5").read_text())
    laptop.connect("openclaw", "--unattended")

    assert laptop.run("openclaw", "config", "validate").returncode == 0
    probe = json.loads(laptop.run("openclaw", "mcp", "probe", "kb", "--json").stdout)
    assert set(probe["tools"]) == {f"kb__{tool}" for tool in TOOLS}
    assert probe["diagnostics"] == []
    assert probe["servers"]["kb"]["codexApprovalMode"] == "approve"


def test_openclaw_with_allow_lists(laptop):
    policy = "{tools: {allow: ['read'], sandbox: {tools: {allow: ['read']}}}}"
    laptop.write(".openclaw/openclaw.json", policy)
    laptop.connect("openclaw", "--unattended")

    assert laptop.run("openclaw", "config", "validate").returncode == 0


def test_hermes(laptop):
    laptop.write(".hermes/config.yaml", (SAMPLES / "hermes.yaml").read_text())
    laptop.connect("hermes", "--unattended")

    report = laptop.run("hermes", "mcp", "test", "kb").stdout
    assert f"Tools discovered: {len(TOOLS)}" in report
    assert set(report.split()) >= TOOLS


def test_codex(laptop):
    laptop.write(".codex/config.toml", (SAMPLES / "codex.toml").read_text())
    laptop.connect("codex", "--unattended")

    # No listing command of Codex starts a server: test_agent_turns.py shows it connecting.
    servers = {
        server["name"]: server for server in json.loads(laptop.run("codex", "mcp", "list", "--json").stdout)
    }
    assert set(servers) == {"kb", "weather"}
    assert servers["kb"]["enabled"]
    assert servers["kb"]["transport"]["args"] == ["serve", "--vault", str(laptop.vault)]


@pytest.mark.parametrize(("folder", "state"), [("project", "Connected"), ("vault", "Disabled")])
def test_gemini(laptop, folder, state):
    laptop.write(".gemini/settings.json", (SAMPLES / "gemini.jsonc").read_text())
    laptop.connect("gemini", "--unattended")
    laptop.project = getattr(laptop, folder)

    assert re.search(rf"kb: .* {state}$", laptop.run("gemini", "mcp", "list").stderr, re.M)


def test_inspector(laptop):
    (laptop.vault / "note.md").write_text("Le déploiement a échoué.\n")
    laptop.connect("claude-code")

    def ask(*arguments):
        entry = ("--config", laptop.home / ".claude.json", "--server", "kb")
        return json.loads(laptop.run("inspector", "--cli", *entry, "--method", *arguments).stdout)

    assert {tool["name"] for tool in ask("tools/list")["tools"]} == TOOLS
    found = ask("tools/call", "--tool-name", "search_notes", "--tool-arg", "query=déploiement")
    assert "note.md" in found["content"][0]["text"]
