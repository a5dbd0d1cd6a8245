"""The script that installs `kb`, add-ons and search models, in a temporary folder."""

import importlib.util
import os
import tarfile

import pytest

from kbfleet.ansible import pack
from kbfleet.ansible.archives import add_scripts
from kbfleet.resources import ROLES


class Target:
    def __init__(self, folder, capsys):
        self.folder, self.home, self.command = folder, folder / "tool", folder / "bin/tool"
        self._capsys = capsys
        spec = importlib.util.spec_from_file_location("install", ROLES / "kb_archive/files/install.py")
        self.script = importlib.util.module_from_spec(spec)
        exec(spec.loader.get_source("install"), vars(self.script))  # which leaves no bytecode in the role
        self.script.COMMANDS = self.command.parent
        add_scripts(folder, {"bin/systemctl": f'#!/bin/sh\necho "$@" > {folder}/restarted\n'})

    def install(self, name, *arguments, trial="true", unit=""):
        add_scripts(self.folder / name, {"trial": f"#!/bin/sh\n{trial}\n", "bin/tool": name})
        (self.home / "incoming").mkdir(parents=True)
        with tarfile.open(self.home / "incoming/a.tar.gz", "w:gz") as archive:
            archive.add(self.folder / name, ".")
        self.script.install(self.home, "a.tar.gz", f"{name}-py3.13", unit, *arguments)

    def release(self):
        self.script.describe(self.home)
        return self._capsys.readouterr().out.split()[2]

    def kept(self):
        return {path.name for path in self.home.iterdir()} - {"current"}


@pytest.fixture
def target(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setattr(os, "umask", lambda _mask: 0)
    return Target(tmp_path, capsys)


def test_a_release_becomes_current_and_only_the_one_before_it_stays(target):
    assert target.release() == "none"
    for name in "abc":
        target.install(name, "two words", trial='[ "$1" = "two words" ]')
        assert (target.release(), target.command.read_text()) == (f"{name}-py3.13", name)
    assert target.kept() == {"b-py3.13", "c-py3.13"}


@pytest.mark.parametrize(
    ("trial", "reason"),
    [("echo no such library >&2; exit 1", "no such library"), ("kill -ILL $$", "Set `cpu: host`")],
)
def test_a_release_that_does_not_run_changes_nothing(target, trial, reason):
    target.install("a")
    with pytest.raises(SystemExit, match=f"tool does not run on this machine: .*{reason}"):
        target.install("b", trial=trial)
    assert (target.release(), target.command.read_text(), target.kept()) == ("a-py3.13", "a", {"a-py3.13"})


def test_a_release_whose_command_is_gone_is_installed_again(target):
    target.install("a")
    target.command.unlink()
    assert target.release() == "none"
    target.install("a")
    assert target.command.read_text() == "a"


def test_a_restart_frees_the_release_before(target):
    target.install("a")
    target.install("b", unit="tool.service")
    assert (target.folder / "restarted").read_text() == "try-restart tool.service\n"
    assert target.kept() == {"b-py3.13"}


def test_an_unknown_add_on_is_refused_with_those_that_there_are(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["pack", "addon", "../codex", "3.13", "x86_64"])
    with pytest.raises(SystemExit):
        pack.main()
    assert "choose from gateway, claude-code" in capsys.readouterr().err
