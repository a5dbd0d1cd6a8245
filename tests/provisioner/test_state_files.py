"""The script that keeps the state in /etc/pve: a change is whole or absent, wherever it dies."""

import errno
import itertools
import json
import os
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest

from kbfleet.errors import CommandError, DeadlineError
from kbfleet.machines.scripts import state_files as script
from kbfleet.machines.state_files import ConnectedStateFiles, StateFiles
from tests.support.local_machine import LocalProcess
from tests.support.simulated_machines import NodeSystem, SimulatedNode

BEFORE = {"fleet.json": "1", "workspaces/old.json": "é", "workspaces/kept.json": "kept"}
CHANGE = {"fleet.json": "2", "workspaces/old.json": "", "workspaces/new.json": "é", "archives/a.json": "a"}
AFTER = {path: text for path, text in (BEFORE | CHANGE).items() if text}
ALL = (["fleet.json"], ["workspaces/", "archives/"])


@pytest.fixture(params=["real", "kept open", "simulated"])
def files(request, machine):
    machine.put({"etc/pve/.members": '{"nodename": "pve", "version": 0}'})
    files = ConnectedStateFiles(machine, "studio")
    if request.param == "simulated":
        files = SimulatedNode(request.getfixturevalue("bare"), NodeSystem("pve"), "studio").state_files
    with files.kept_open() if request.param == "kept open" else nullcontext():
        yield files


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(script, "ROOT", tmp_path)
    monkeypatch.setattr(script, "sync", lambda *_: None)
    return script.StateFolder("studio")


def test_a_change_reads_back_and_only_follows_the_current_commit(files):
    assert files.read(*ALL) == ("", {})
    assert files.commit("", BEFORE)
    first, found = files.read(*ALL)
    assert (found, files.commit(first, CHANGE)) == (BEFORE, True)
    assert not (files.commit(first, {"fleet.json": "late"}) or files.commit("", {"fleet.json": "late"}))
    assert files.read(*ALL)[1] == AFTER
    assert files.read(["workspaces/new.json", "workspaces/no.json"])[1] == {"workspaces/new.json": "é"}
    files.write_note("$(x) é")
    assert vars(files.look()) == {"mounted": True, "quorate": True, "commits": 2, "note": "$(x) é"}


@pytest.mark.parametrize(
    ("members", "has_corosync", "expected"),
    [
        (None, False, (False, False)),
        ({"nodename": "a"}, False, (True, True)),
        ({"nodename": "a"}, True, (True, False)),
        ({"nodename": "a", "cluster": {"quorate": 0}}, True, (True, False)),
        ({"nodename": "a", "cluster": {"quorate": 1}}, True, (True, True)),
    ],
)
def test_quorum_is_read_as_the_cluster_filesystem_shows_it(machine, members, has_corosync, expected):
    (machine.root / "etc/pve/.members").unlink(missing_ok=True)
    machine.put({"etc/pve/.members": json.dumps(members)} if members else {})
    machine.put({"etc/pve/corosync.conf": ""} if has_corosync else {})
    standing = StateFiles(machine, "studio").look()
    assert (standing.mounted, standing.quorate) == expected


def test_a_note_takes_both_copies_of_an_earlier_release_away(machine):
    machine.put({f"var/lib/kbfleet/fleets/studio/state.json{end}": "old" for end in ("", ".previous")})
    StateFiles(machine, "studio").write_note("note")
    assert [path.read_text() for path in machine.root.glob("var/lib/kbfleet/fleets/studio/*")] == ["note"]


def test_a_filesystem_that_refuses_is_explained(machine):
    machine.put({"etc/pve/priv": "not a folder"})
    with pytest.raises(CommandError, match=r"etc/pve/priv/kbfleet.*pvecm status") as refusal:
        StateFiles(machine, "studio").commit("", BEFORE)
    assert "Traceback" not in str(refusal.value)


def test_one_process_answers_a_whole_operation_and_sees_what_others_change(machine):
    files, other = ConnectedStateFiles(machine, "studio"), StateFiles(machine, "studio")
    with files.kept_open():
        for number in "12":
            assert other.commit(other.read([])[0], {"fleet.json": number})
            with mock.patch.object(machine, "run", side_effect=AssertionError("a process was started")):
                assert files.read(*ALL)[1] == {"fleet.json": number}
    assert files.read(*ALL)[1] == {"fleet.json": "2"}


def test_a_late_answer_never_passes_for_that_of_the_next_call(machine):
    files = ConnectedStateFiles(machine, "studio")
    assert files.commit("", BEFORE)
    with files.kept_open():
        late = mock.patch.object(LocalProcess, "read_line", side_effect=DeadlineError("No answer."))
        with late, pytest.raises(DeadlineError):
            files.read(["fleet.json"])
        assert files.read(["workspaces/kept.json"])[1] == {"workspaces/kept.json": "kept"}


def interrupt(monkeypatch, count, act):
    """Call `act` just before the script's write number `count`."""
    calls = SimpleNamespace(made=0)

    def counted(write):
        def call(*arguments, **options):
            calls.made += 1
            if calls.made == count:
                act()
            return write(*arguments, **options)

        return call

    monkeypatch.setattr(os, "rename", counted(os.rename))
    for name in ("write_bytes", "unlink"):
        monkeypatch.setattr(script.Path, name, counted(getattr(script.Path, name)))
    return calls


def test_a_change_that_dies_at_any_write_is_whole_or_absent_and_leaves_nothing_behind(folder):
    def die():
        raise OSError(errno.EIO, "The node lost power")

    outcomes = []
    for count in itertools.count(1):
        folder = script.StateFolder(f"fleet{count}")
        folder.commit("", BEFORE)
        with pytest.MonkeyPatch.context() as patch:
            interrupt(patch, count, die)
            try:
                folder.commit(folder.read(*ALL)["commit"], CHANGE)
                break
            except OSError:
                pass
        found = folder.read(*ALL)
        outcomes.append([BEFORE, AFTER].index(found["files"]))
        assert folder.commit(found["commit"], {"fleet.json": "3"})
        stored = {str(path.relative_to(folder.folder)): path for path in folder.folder.rglob("*.json")}
        assert {name: path.read_text() for name, path in stored.items()} == found["files"] | {
            "fleet.json": "3"
        }
    assert (outcomes == sorted(outcomes), outcomes.count(0) > 3, outcomes.count(1) > 3) == (True, True, True)


@pytest.mark.parametrize("count", range(1, len(CHANGE) + 2))
def test_of_two_changes_that_no_lock_keeps_apart_one_loses_whole(folder, monkeypatch, count):
    folder.commit("", BEFORE)
    first = folder.read(*ALL)["commit"]
    interrupt(monkeypatch, count, lambda: folder.commit(first, {"fleet.json": "rival"}))
    assert not folder.commit(first, CHANGE)
    assert folder.read(*ALL)["files"] == BEFORE | {"fleet.json": "rival"}


def test_a_read_that_a_change_overtakes_shows_one_commit(folder, monkeypatch):
    folder.commit("", BEFORE)
    content_of, changes = script.content_of, [CHANGE]

    def overtaken(path):
        content = content_of(path)
        if changes:
            folder.commit(folder._current(), changes.pop())
        return content

    monkeypatch.setattr(script, "content_of", overtaken)
    assert folder.read(list(BEFORE | CHANGE), [])["files"] == AFTER
