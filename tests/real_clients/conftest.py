import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real_clients.scripted_model import ScriptedModel

PROGRAMS = {
    "claude-code": "node_modules/.bin/claude",
    "openclaw": "node_modules/.bin/openclaw",
    "hermes": "bin/hermes",
    "codex": "node_modules/.bin/codex",
    "gemini": "node_modules/.bin/gemini",
    "inspector": "node_modules/.bin/mcp-inspector",
}

QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GEMINI_TELEMETRY_ENABLED": "false",
    "MCP_INSPECTOR_SECRET_STORE": "memory",
    "NO_COLOR": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "OPENCLAW_NO_AUTO_UPDATE": "1",
}


class Laptop:
    """A throw-away home with a vault. Programs inherit nothing from the real user."""

    def __init__(self, folder, installed):
        self.installed = installed
        self.kb = folder / "kb"
        self.kb.symlink_to(Path(sys.executable).with_name("kb"))
        self.home = folder / "home"
        self.project = self.home / "project"
        self.vault = self.home / "mémoire partagée"
        self.project.mkdir(parents=True)
        self.vault.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{installed}/node/node_modules/.bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TMPDIR": str(folder),
            **QUIET,
        }

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def connect(self, client, *options):
        result = self._run([self.kb, "connect", client, "--vault", self.vault, *options], {})
        assert result.returncode == 0, result.stderr

    def run(self, program, *arguments, **environment):
        return self._run([self.installed / program / PROGRAMS[program], *arguments], environment)

    def _run(self, command, environment):
        result = subprocess.run(
            command,
            env=self.environment | environment,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        print("$", *command, f"\n{result.stdout}{result.stderr}")
        return result


@pytest.fixture
def laptop(tmp_path):
    assert "KBFLEET_CLIENTS" in os.environ, "run these tests with scripts/test --clients"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "these tests must run with no network"
    return Laptop(tmp_path, Path(os.environ["KBFLEET_CLIENTS"]))


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model
