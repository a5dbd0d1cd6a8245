"""Every answer reflects what other programs did before the call, however the server learns of it."""

import os
import shutil
import threading

import pytest

from kbvault.index import loader
from kbvault.index.indexer import WaitLimits
from kbvault.store import inotify, journal
from kbvault.store.files import VaultDir
from kbvault.store.journal import JournalReader, JournalWriter
from kbvault.tools.call import Call
from kbvault.tools.run import run_tool
from tests.support.vault import eventually


@pytest.fixture
def keeper(tmp_path, monkeypatch):
    """The keeper's end of the journal."""
    monkeypatch.setattr(journal, "SILENCE_SECONDS", 3600)
    (tmp_path / "vault").mkdir(exist_ok=True)
    with VaultDir(tmp_path / "vault") as folder:
        writer = JournalWriter(folder)
        yield writer
        writer.close()


@pytest.mark.parametrize("changes", ["events", "compare", "journal"])
def test_each_kind_of_outside_change_shows_at_once(open_vault, keeper, changes):
    vault = open_vault(changes=changes)

    def found_after(*paths):
        keeper.append(paths)
        return sorted(vault.found("walrus", limit=3))

    assert found_after() == []
    vault.put({"a/b/n.md": "walrus"})
    assert found_after("a") == ["a/b/n.md"]
    before = os.stat(vault.root / "a/b/n.md")
    vault.put({"a/b/n.md": "badger"})
    os.utime(vault.root / "a/b/n.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found_after("a/b/n.md") == []
    os.rename(vault.root / "a", vault.root / "c")
    vault.put({"c/b/n.md": "walrus"})
    assert found_after("a", "c") == ["c/b/n.md"]
    vault.put({"c/b/m.md": "walrus"})
    assert found_after("c/b/m.md") == ["c/b/m.md", "c/b/n.md"]
    os.rename(vault.root / "c/b/m.md", vault.root / "c/b/.m.md")
    assert found_after("c/b/m.md") == ["c/b/n.md"]
    shutil.rmtree(vault.root / "c")
    assert found_after("c") == []
    many = {f"{number}.md": "walrus" for number in range(80)}
    vault.put(many)
    found_after(*many)
    assert vault.call("list_notes").data["total"] == 80


def test_changes_made_while_no_server_ran_are_found(open_vault):
    first = open_vault().put({"a.md": "walrus", "b.md": "walrus"})
    first.found("walrus")
    first.library.close()
    (first.root / "a.md").unlink()
    assert open_vault().put({"b.md": "badger", "c.md": "walrus"}).found("walrus") == ["c.md"]


def test_with_no_inotify_watch_left_metadata_is_compared(vault, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(inotify.FolderWatches, "watch", no_room)
    assert vault.found("walrus") == []
    assert vault.put({"a.md": "walrus"}).found("walrus") == ["a.md"]


def test_with_a_live_journal_an_unchanged_vault_is_not_opened_even_after_a_restart(
    open_vault, keeper, monkeypatch
):
    first = open_vault(changes="journal").put({"a.md": "walrus"})
    first.found("walrus")
    first.found("walrus")
    first.library.close()
    second = open_vault(changes="journal")
    monkeypatch.setattr(VaultDir, "walk", None)
    assert second.found("walrus") == ["a.md"]
    monkeypatch.setattr(VaultDir, "__init__", None)
    assert second.found("walrus") == ["a.md"]


@pytest.mark.parametrize("mishap", ["stops", "restarts", "hangs"])
def test_answers_stay_right_when_the_keeper(open_vault, keeper, monkeypatch, mishap):
    vault = open_vault(changes="journal")
    vault.found("walrus")
    assert vault.put({"a.md": "walrus"}).found("walrus") == [], "the journal is trusted while it lives"
    if mishap == "hangs":
        monkeypatch.setattr(journal, "SILENCE_SECONDS", 0)
    else:
        keeper.close() if mishap == "stops" else keeper.restart()
    assert vault.found("walrus") == ["a.md"]


def test_a_shortened_journal_keeps_recent_positions_valid(tmp_path, keeper, monkeypatch):
    monkeypatch.setattr(journal, "MAX_BYTES", 400)
    reader = JournalReader(str(tmp_path / "vault"))
    first = position = reader.changes_since(None).position
    for number in range(100):
        keeper.append([f"é\n{number}.md"])
        position, paths = reader.changes_since(position)
        assert paths == [f"é\n{number}.md"]
    assert reader.changes_since(first).paths is None
    reader.close()


def test_during_the_first_index_answers_come_and_say_that_they_are_partial(vault, monkeypatch):
    vault.put({f"{number}.md": "walrus" for number in range(100)})
    may_go_on, real_load = threading.Event(), loader.Loader.load

    def slow_load(*arguments):
        for left in real_load(*arguments):
            yield left
            assert not left or may_go_on.wait(120)

    monkeypatch.setattr(loader, "_BATCH_FILES", 10)
    monkeypatch.setattr(loader.Loader, "load", slow_load)
    monkeypatch.setattr("kbvault.tools.call.USUAL", WaitLimits(120, 0))

    def impatient_search():
        answer = run_tool(Call(vault.library), "search_notes", {"query": "walrus"})
        return answer if answer.data["hits"] else None

    answer = eventually(impatient_search)
    assert answer.text.startswith("Partial answer")
    assert vault.call("read_note", path="7.md").data["content"] == "walrus"
    assert vault.write("new", "x").outcome == "done"
    may_go_on.set()
    assert vault.call("list_notes").data["total"] == 101
