"""The user's own settings come through whole, or the file is refused and nothing changes."""

import errno
import os
from pathlib import Path

import pytest

from kbvault.clients import CLIENT_NAMES, connect
from kbvault.clients.programs import PROGRAMS
from kbvault.errors import VaultError

SAMPLES = Path(__file__).with_name("samples")

SAVED_AS = {
    "plain": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 4),
}


def config_of(client):
    return PROGRAMS[client]().config_path()


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("client", CLIENT_NAMES)
def test_connecting_only_inserts_and_removing_restores_every_byte(user, client, form):
    original = SAVED_AS[form](next(SAMPLES.glob(f"{client}.*")).read_text())
    path = user.write(config_of(client), original)

    assert user.connect(client, "--unattended") == 0
    connected = user.read(path)
    assert str(user.vault) in connected
    remaining = iter(connected)
    assert all(character in remaining for character in original)
    assert connected.startswith("\ufeff") == (form == "bom")
    assert (0 < connected.count("\r\n") == connected.count("\n")) == (form == "crlf")

    inode = path.stat().st_ino
    assert user.connect(client, "--unattended") == 0
    assert path.stat().st_ino == inode

    assert user.run(client, "--remove") == 0
    assert user.read(path) == original


def test_a_linked_file_stays_linked_and_keeps_mode_and_owner(user):
    target = user.write("dotfiles/claude.json", "{}")
    target.chmod(0o640)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    os.chown(target, *owner)
    config_of("claude-code").symlink_to("dotfiles/claude.json")

    assert user.connect("claude-code") == 0

    assert config_of("claude-code").is_symlink()
    assert "kb" in user.read_json(target)["mcpServers"]
    status = target.stat()
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (0o640, *owner)


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))

BROKEN = [
    ("claude-code", '{\n  "a": 1\n  "b": 2}', "line 3, column 3: expected ',' or '}'"),
    ("claude-code", '{"a": 1} // note', "expected the end of the file"),
    ("claude-code", '{"mcpServers": []}', "mcpServers must hold keys"),
    ("claude-code", "[]", "the top level must hold keys"),
    ("claude-code", "[" * 100_000, "100 levels"),
    ("claude-code", '{"a": "é"}'.encode("latin-1"), "line 1 is not UTF-8"),
    ("claude-code", "{}".encode("utf-16"), "UTF-16"),
    ("gemini", '{"a": 1,}', "another item after the comma"),
    ("gemini", "{'a': 1}", "not valid JSONC"),
    ("openclaw", "{a: 1 /* open", "not valid JSON5"),
    ("openclaw", "{tools: {allow: 'read'}}", "tools.allow must be a list"),
    ("hermes", "a: 1\n\tb: 2\n", "line 2"),
    ("hermes", "key: secret\nkey: secret\n", 'duplicate key "key". '),
    ("hermes", "a: 1\n---\nb: 2\n", "another document"),
    ("hermes", "a: 2026-13-45\n", "not valid YAML"),
    ("hermes", "a: &a [*a]\n", "inside its own anchor"),
    ("hermes", ALIAS_BOMB, "100,000 values"),
    ("hermes", "a: " + "[" * 5000, "100 levels"),
    ("hermes", "a: &s {b: {}}\nmcp_servers: *s\n", "by hand"),
    ("hermes", "mcp_servers: &s\n  b: {}\nother: *s\n", "other settings would change"),
    ("hermes", "#" * (2**20 + 1), "larger than 1 MiB"),
    ("codex", "a = 1\na = 2\n", "line 2"),
    ("codex", "a = " + "[" * 5000, "not valid TOML"),
]


@pytest.mark.parametrize(("client", "content", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_one_broken_file_changes_no_file(user, client, content, message):
    path = user.write(config_of(client), content)
    before = user.files()

    assert user.connect(*CLIENT_NAMES, "--unattended") == 2

    assert user.err.startswith(f"kb connect: {path}: ")
    assert message in user.err
    assert user.files() == before


def test_a_pipe_is_not_opened(user):
    os.mkfifo(config_of("claude-code"))
    assert user.connect("claude-code") == 2
    assert "not a regular file" in user.err


def test_a_read_only_file_is_respected(user):
    user.write(".claude.json", "{}").chmod(0o444)
    assert user.connect("codex", "claude-code") == 1
    assert "read-only" in user.err
    assert user.files() == {".claude.json": b"{}"}


def test_a_full_disk_leaves_the_old_file_and_no_litter(user, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    user.write(".claude.json", "{}")
    monkeypatch.setattr(os, "fsync", full)
    assert user.connect("claude-code") == 1
    assert "No space left" in user.err
    assert user.files() == {".claude.json": b"{}"}


def test_what_a_running_client_saved_meanwhile_is_not_lost(user):
    user.write(".claude.json", "{}")
    change = connect.plan_connect("claude-code", str(user.kb), str(user.vault), None)
    user.write(".claude.json", '{"new": 1}')
    with pytest.raises(VaultError, match="has just changed it"):
        connect.save([change])
    assert user.files() == {".claude.json": b'{"new": 1}'}
