import json
import os
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from kbfleet.cli.vault import app
from kbfleet.errors import ConsentError, UsageError
from kbfleet.vaults.sync.engine import Action, decide
from kbnode.keeper.root.setup import authorized_keys
from kbnode.keeper.workspace import Workspace
from kbwire.errors import Refused
from kbwire.keeper.messages import GetHeads, Purge, Submit, Upload
from kbwire.keeper.workspace import people_account
from tests.support.keeper import KEY, ask, wait_until, workspace_data

RUNS_CODE = "`$= dv.current()`"
# In sshd's place: whatever is asked for, the key's forced command runs.
FAKE_SSH = f"""#!/bin/sh
for asked; do :; done
SSH_ORIGINAL_COMMAND=$asked exec {sys.executable} -c \
    'from kbnode.cli import main; raise SystemExit(main(["keeper", "gate", "lab", "alice"]))'
"""


class Laptop:
    def __init__(self, root):
        self.root = root

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def read(self, path):
        return (self.root / path).read_text()

    def run(self, *options, workspace="lab"):
        arguments = ["sync", workspace, str(self.root), "--host", "pve.test", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    def sync(self):
        return json.loads(self.run("--json", "--yes").stdout)


@pytest.fixture
def laptop(site, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ssh").write_text(FAKE_SSH)
    (tmp_path / "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return Laptop(tmp_path / "Mes notes")


@pytest.mark.parametrize(
    ("base", "local", "remote", "action"),
    [
        ("a", "a", "a", Action.AGREE),
        ("a", None, None, Action.AGREE),
        (None, "b", "b", Action.AGREE),
        ("a", "b", "a", Action.SEND),
        ("a", None, "a", Action.SEND),
        (None, "b", None, Action.SEND),
        ("a", "b", None, Action.SEND),
        ("a", "a", "b", Action.RECEIVE),
        ("a", "a", None, Action.RECEIVE),
        ("a", None, "b", Action.RECEIVE),
        ("a", "b", "c", Action.RECONCILE),
        (None, "b", "c", Action.RECONCILE),
    ],
)
def test_an_edit_is_never_overridden(base, local, remote, action):
    assert decide(base, local, remote) is action


def test_edits_flow_both_ways_and_the_rest_stays_where_it_is(site, laptop):
    site.write("fixes/été.md", "from an agent\n")
    site.write("doomed.md", "text")
    site.write("trap.md", RUNS_CODE)
    site.vaults.release("lab", site.quarantined()["trap.md"].id)
    for path in (".obsidian/app.json", "images/photo.png", "mine.md"):
        laptop.write(path, "mine")
    with pytest.raises(ConsentError, match="already holds 1 note"):
        laptop.run()

    assert "your .obsidian/ and 1 attachment stay untouched" in laptop.run("--yes").stderr
    assert laptop.read("fixes/été.md") == "from an agent\n"
    assert "# Workspace lab" in laptop.read("_workspace/workspace.md")
    assert not (laptop.root / "trap.md").exists()
    assert site.authors("mine.md") == [("person:alice", "proven")]
    assert (os.listdir(site.root / ".obsidian"), site.quarantined()) == ([], {})

    (laptop.root / "mine.md").unlink()
    (site.root / "doomed.md").unlink()
    result = laptop.sync()
    assert (result["sent"], result["trashed"]) == (["mine.md"], ["doomed.md"])
    assert [path.read_text() for path in laptop.root.glob(".trash/*/doomed.md")] == ["text"]
    assert sorted(site.notes()) == ["fixes/été.md", "trap.md"]
    with pytest.raises(UsageError, match="is a copy of lab"):
        laptop.run(workspace="other")


def test_watching_carries_later_edits_both_ways_until_ctrl_c(site, laptop):
    site.write("first.md", "text")
    options = ["lab", str(laptop.root), "--host", "pve.test", "--watch", "--interval", "1"]
    # A job started in the background inherits an ignored Ctrl-C.
    start = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import kbfleet.__main__"
    with subprocess.Popen([sys.executable, "-c", start, "vault", "sync", *options]) as watcher:
        try:
            wait_until((laptop.root / "first.md").exists)
            site.write("theirs.md", "from an agent")
            laptop.write("mine.md", "from a person")
            wait_until(lambda: (laptop.root / "theirs.md").exists() and "mine.md" in site.notes())
        finally:
            watcher.send_signal(signal.SIGINT)
    assert (watcher.returncode, laptop.read("theirs.md")) == (0, "from an agent")


def test_both_sides_are_kept(site, laptop):
    site.write("merged.md", "one\ntwo\n")
    site.write("fought.md", "base\n")
    laptop.sync()
    site.write("merged.md", "ONE\ntwo\n")
    site.write("fought.md", "agent\n")
    laptop.write("merged.md", "one\ntwo\nthree\n")
    laptop.write("fought.md", "person\n")
    copy = laptop.sync()["conflicts"]["fought.md"]
    expected = {"merged.md": b"ONE\ntwo\nthree\n", "fought.md": b"agent\n", copy: b"person\n"}
    assert site.notes() == expected == {path: (laptop.root / path).read_bytes() for path in expected}


def test_what_the_vault_refuses_stays_on_the_laptop(site, laptop):
    site.write("big.md", "small")
    laptop.sync()
    refused = {"code.md": RUNS_CODE, "CLAUDE.md": "x", "_workspace/new.md": "x", "big.md": "x" * 2**22}
    for path, text in {**refused, "_workspace/workspace.md": "scribbled"}.items():
        laptop.write(path, text)
    done = laptop.run("--json")
    assert (done.exit_code, set(json.loads(done.stdout)["skipped"])) == (1, set(refused))
    assert {path: laptop.read(path) for path in refused} == refused
    assert site.notes() == {"big.md": b"small"}
    assert [path.read_text() for path in laptop.root.glob(".trash/*/_workspace/*")] == ["scribbled"]


def test_a_key_can_do_nothing_but_sync(site, laptop):
    for command in ("", "sh", "restore", "heads; id", "git-receive-pack 'vault'"):
        done = subprocess.run(["ssh", "host", command], capture_output=True, text=True, input="")
        assert (done.returncode, done.stdout) == (2, "")
        assert "only syncs the vault of lab" in done.stderr


def test_the_keeper_checks_people_for_itself(site, tmp_path):
    for request, person in ((Purge(), "alice"), (GetHeads(), "mallory")):
        with pytest.raises(UsageError, match="not allowed"):
            ask(request, person=person)
    paths = [
        "../out.md",
        "/out.md",
        "a//b.md",
        ".kb/x.md",
        "_workspace/x.md",
        ".trash/x.md",
        "x.sh",
        "a\0.md",
    ]
    assert list(ask(Submit([Upload(path, None, b"x") for path in paths]), person="alice").refused) == paths
    assert not list(tmp_path.rglob("out.md")) + list(tmp_path.rglob("x.*"))


def test_each_key_is_tied_to_its_workspace(tmp_path):
    workspace = Workspace.from_dict(workspace_data(tmp_path))
    key = KEY.rpartition(" ")[0]
    assert authorized_keys(workspace) == f'restrict,command="/usr/local/bin/kb keeper gate lab alice" {key}\n'
    assert len({people_account("w" * 40 + end) for end in "ab"}) == 2
    assert len(people_account("w" * 63)) == 32


@pytest.mark.parametrize(
    "person",
    [{"name": "a", "key": f"{KEY}\n{KEY}"}, {"name": "a", "key": f"pty {KEY}"}, {"name": 'a" x', "key": KEY}],
)
def test_a_person_cannot_smuggle_options_into_the_key_file(tmp_path, person):
    (tmp_path / "lab.json").write_text(json.dumps(workspace_data(tmp_path, people=[person])))
    with pytest.raises(Refused, match="is not valid"):
        Workspace.load(tmp_path / "lab.json")
