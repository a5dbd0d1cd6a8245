import json
import os
import sys

import pytest

from kbvault import cli

RELOCATING = ("CLAUDE_", "OPENCLAW_", "HERMES_", "CODEX_", "GEMINI_", "KB_")


class User:
    """Someone with an empty home, a vault and a kb command."""

    def __init__(self, folder, capsys):
        self.home = folder / "home"
        self.vault = folder / "mémoire partagée"
        self.kb = folder / "kb"
        self.home.mkdir()
        self.vault.mkdir()
        self.kb.touch(0o755)
        self._capsys = capsys

    def run(self, *arguments):
        try:
            status = cli.main(["connect", *arguments])
        except SystemExit as stop:
            status = stop.code
        self.out, self.err = self._capsys.readouterr()
        return status

    def connect(self, *arguments):
        return self.run("--vault", str(self.vault), *arguments)

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        return (self.home / name).read_bytes().decode()

    def read_json(self, name):
        return json.loads(self.read(name))

    def files(self):
        paths = (path for path in self.home.rglob("*") if path.is_file())
        return {str(path.relative_to(self.home)): path.read_bytes() for path in paths}


@pytest.fixture
def user(tmp_path, monkeypatch, capsys):
    user = User(tmp_path, capsys)
    for name in list(os.environ):
        if name.startswith(RELOCATING):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.setattr(sys, "argv", [str(user.kb)])
    monkeypatch.setattr("kbvault.store.locations.MACHINE_SETTINGS", str(tmp_path / "machine.json"))
    return user
