"""What the guard puts back or leaves alone: with no room, and under rules that have become stricter."""

import errno
import os

import pytest

from kbvault.store import policy
from kbvault.store.files import VaultDir
from tests.support.keeper import running_keeper

RUNS_CODE = "```dataviewjs\nrequire('child_process')\n```\n"
SMALL = {"history_size": 200_000}


def spoil(site, path):
    with (site.root / path).open("a") as note:
        note.write(RUNS_CODE)


def fill_history(site):
    while not site.keeper.recorder.full:
        site.write("flood.md", os.urandom(100_000).hex())


def fill_vault(monkeypatch):
    def no_room(*_arguments, **_options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(VaultDir, "write", no_room)


def test_a_write_just_before_a_refused_edit_is_kept(site):
    site.write("a.md", "one\n")
    with site.keeper.guard.lock:
        site.put("a.md", "one\ntwo\n")
        site.keeper.watcher.drain()
        spoil(site, "a.md")
    assert list(site.quarantined()) == ["a.md"]
    assert site.notes() == {"a.md": b"one\ntwo\n"}


def test_with_the_history_full_nothing_is_rolled_back_even_after_a_restart(tmp_path):
    with running_keeper(tmp_path, **SMALL) as site:
        site.write("old.md", "one\n")
        site.write("deleted.md", "text\n")
        fill_history(site)
        site.write("old.md", "one\ntwo\n")
        site.write("new.md", "new\n")
        (site.root / "deleted.md").unlink()
        named = {conflict.path for conflict in site.vaults.revert("lab", agent="beta", since="1h").conflicts}
        assert named == {"old.md", "new.md", "deleted.md"}
    for path in named:
        spoil(site, path)
    with running_keeper(tmp_path, **SMALL) as site:
        assert set(site.quarantined()) == named
        (site.root / "flood.md").unlink()
        assert site.notes() == {"old.md": b"one\ntwo\n", "new.md": b"new\n"}
    with running_keeper(tmp_path) as site:
        assert site.keeper.history.notes().keys() == {"old.md", "new.md"}
        assert site.authors("new.md") == [("", "unknown")]
        assert os.listdir(site.state / "unrecorded") == []


@pytest.mark.parametrize("history_is_full", [False, True])
def test_a_spoilt_note_comes_back_once_there_is_room(tmp_path, monkeypatch, history_is_full):
    with running_keeper(tmp_path, **SMALL) as site:
        if history_is_full:
            fill_history(site)
        site.write("a.md", "good hunter2-secret\n")
        fill_vault(monkeypatch)
        spoil(site, "a.md")
        assert list(site.quarantined()) == ["a.md"]
        site.keeper.guard.catch_up()
        assert "a.md" not in site.notes()
        site.vaults.purge("lab", text="hunter2-secret")
    monkeypatch.undo()
    with running_keeper(tmp_path, **SMALL) as site:
        assert site.notes()["a.md"] == b"good [purged]\n"
        (site.root / "a.md").unlink()
        site.keeper.guard.catch_up()
        assert "a.md" not in site.notes()


def test_a_note_begun_anew_while_it_waits_for_room_comes_back_beside_it(site, monkeypatch):
    site.write("a.md", "good\n")
    fill_vault(monkeypatch)
    spoil(site, "a.md")
    site.keeper.guard.catch_up()
    with site.keeper.guard.lock:
        monkeypatch.undo()
        site.write("a.md", "appended\n")
    assert site.notes() == {"a.md": b"appended\n", "a (recovered).md": b"good\n"}


def test_a_stricter_rule_takes_away_no_accepted_note(tmp_path, monkeypatch):
    notes = {"text.md": b"banned\n", "banned.md": b"name\n", "banned/deep/a.md": b"folder\n"}
    with running_keeper(tmp_path) as site:
        for path, content in notes.items():
            site.write(path, content)
    (site.state / "checked.json").unlink()
    place_problem = policy._place_problem
    monkeypatch.setattr(policy, "content_problem", lambda data: "new rule" if b"banned" in data else None)
    monkeypatch.setattr(
        policy,
        "_place_problem",
        lambda path, depth: "new rule" if "banned" in path else place_problem(path, depth),
    )
    with running_keeper(tmp_path) as site:
        assert (site.notes(), site.quarantined()) == (notes, {})
        site.write("text.md", "banned, and changed\n")
        (site.root / "banned/run.sh").touch()
        site.keeper.pending.want_sweep()
        assert (set(site.quarantined()), site.notes()) == ({"text.md", "banned/run.sh"}, notes)

        (site.root / "text.md").rename(site.root / "moved.md")
        site.keeper.guard.catch_up()
        (site.root / "moved.md").unlink()
        site.vaults.restore_deleted("lab", "moved.md")
        assert site.keeper.history.notes().keys() == notes.keys() - {"text.md"} | {"moved.md"}
        site.vaults.backup("lab", tmp_path / "lab.tar")
    with running_keeper(tmp_path / "elsewhere") as site:
        site.vaults.restore_backup("lab", tmp_path / "lab.tar")
        assert (site.notes()["moved.md"], site.quarantined()) == (b"banned\n", {})


def test_a_flood_reverted_while_the_history_is_full_is_not_offered_back(tmp_path):
    with running_keeper(tmp_path, **SMALL) as site:
        fill_history(site)
        assert site.vaults.revert("lab", agent="alpha", since="1h").removed == ("flood.md",)
    with running_keeper(tmp_path) as site:
        assert site.authors("flood.md")[-1] == ("kbfleet:operator", "proven")
        assert site.vaults.restore_deleted("lab").written == ()
