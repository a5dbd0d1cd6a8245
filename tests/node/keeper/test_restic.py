"""Scheduled backups against the real restic, with other processes on the same repository."""

import json
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from kbnode.keeper.root import restic
from kbvault.errors import OperationFailed
from kbwire.keeper.workspace import BackupSchedule
from tests.support.lab_api import eventually


class Repository:
    def __init__(self, folder):
        self.folder, self.path, self.password = folder, folder / "repository", folder / "password"
        self.password.write_text("made-up")
        self.command = ["restic", "--quiet", "-r", self.path, "-p", self.password]

    def back_up(self, text):
        workspace = SimpleNamespace(fleet="lab", name="acme", state=self.folder / "acme")
        schedule = BackupSchedule(repository=str(self.path), password_file=str(self.password), keep=1)
        with (self.folder / "archive").open("w+b") as archive:
            archive.write(text)
            restic.store(workspace, schedule, archive, {"sha256": {"notes/a.md": ""}})

    def ask(self, *words):
        return subprocess.run([*self.command, "--no-lock", *words], capture_output=True, check=True).stdout

    def contents(self):
        snapshots = json.loads(self.ask("snapshots", "--json", "--tag=kbfleet/lab/acme"))
        return [self.ask("dump", snapshot["id"], "/acme.tar") for snapshot in snapshots]

    def locks(self):
        return {lock.name for lock in (self.path / "locks").iterdir() if len(lock.name) == 64}

    @contextmanager
    def held(self, *, exclusively):
        """Each command waits on its standard input with the lock in hand."""
        words = ["key", "passwd"] if exclusively else ["backup", "--stdin"]
        with subprocess.Popen([*self.command, *words], stdin=subprocess.PIPE) as holder:
            try:
                eventually(self.locks)
                yield holder
            finally:
                holder.kill()


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("RESTIC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(restic, "_PRUNE_WAIT_SECONDS", 0.1)
    (made := Repository(tmp_path)).back_up(b"first")
    return made


@pytest.mark.parametrize("exclusively", [False, True])
@pytest.mark.slow
def test_the_lock_of_a_dead_process_stops_neither_backup_nor_pruning(repository, exclusively):
    with repository.held(exclusively=exclusively):
        pass
    assert repository.locks()
    repository.back_up(b"second")
    assert (repository.contents(), repository.locks()) == ([b"second"], set())


@pytest.mark.slow
def test_a_live_backup_keeps_its_lock_and_only_puts_pruning_off(repository, capsys):
    with repository.held(exclusively=False) as holder:
        locks = repository.locks()
        repository.back_up(b"second")
        assert (holder.poll(), repository.locks()) == (None, locks)
    assert (repository.contents(), "will prune" in capsys.readouterr().err) == ([b"first", b"second"], True)


@pytest.mark.slow
def test_a_live_exclusive_lock_is_waited_for_and_never_removed(repository, monkeypatch):
    with repository.held(exclusively=True) as holder:
        locks = repository.locks()

        def finish_in_time(pause):
            if pause:
                assert repository.locks() == locks
                holder.send_signal(signal.SIGINT)
                holder.communicate()

        with monkeypatch.context() as patch:
            patch.setattr(restic, "_BACKUP_WAIT_SECONDS", 0.1)
            with pytest.raises(OperationFailed, match=r"restic backup: .*already locked"):
                repository.back_up(b"too early")
        monkeypatch.setattr(restic, "time", SimpleNamespace(sleep=finish_in_time))
        repository.back_up(b"second")
    assert repository.contents() == [b"second"]


def test_a_wrong_password_is_given_as_the_reason(repository):
    repository.password.write_text("another")
    with pytest.raises(OperationFailed, match="wrong password"):
        repository.back_up(b"second")
