"""A real keeper, with its turns taken by the test and on a clock that the test moves."""

import time
from types import SimpleNamespace

import pytest

from kbnode.keeper.sandbox.daemon import Keeper
from kbnode.keeper.sandbox.history.commits import Author, Evidence
from kbnode.keeper.sandbox.publish import memory
from kbvault.memory.rules import lifetimes
from kbvault.store.settings import MemorySettings, VaultSettings
from tests.support.keeper import running_keeper, wait_until
from tests.support.memory import PROJECT, run_tidy
from tests.support.vault import ScratchVault

TODO = "todo/x.md"
WROTE = ("write", {"path": TODO})
SETTINGS = VaultSettings(memory=MemorySettings(project_max_lines=5, experimental_sessions=2)).to_dict()


@pytest.fixture
def site(tmp_path, monkeypatch):
    def turns():
        for _ in range(2):
            site.keeper.guard.catch_up()
            site.job.turn()
            clock.ahead += 5

    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead, thread_time=lambda: 0)
    monkeypatch.setattr(Keeper, "memory", SimpleNamespace(turn=lambda: None))
    monkeypatch.setattr(memory, "_CLAIM_SECONDS", 600)
    with running_keeper(tmp_path, {"silence": 600}, settings=SETTINGS) as site:
        monkeypatch.setattr(memory, "time", clock)
        site.job, site.turns = site.keeper.new_memory_job(), turns
        site.text = lambda path: (site.root / path).read_text()
        yield site


def test_a_todo_stays_while_its_session_lasts_and_leaves_when_it_ends(site):
    site.spool("beta", 9, "start")
    site.spool("alpha", 1, "start", WROTE)
    site.write(TODO, "- [x] a\n- [ ] b\n")
    site.spool("beta", 2, "start")
    site.turns()
    assert site.text(TODO) == "- [x] a\n- [ ] b\n"

    site.job = site.keeper.new_memory_job()  # as after a restart
    site.spool("beta", 2, WROTE)
    site.write(TODO, "- [x] a\n- [x] b\n", "beta")
    site.turns()
    site.spool("alpha", 1, "end")
    site.turns()
    assert site.text(TODO) == "- [x] b\n"
    assert "- [x] a" in site.text("todo/archive/x.md")


def test_a_tick_made_in_the_file_waits_for_the_sessions_that_could_have_made_it(site):
    site.spool("alpha", 1, "start")
    site.write(TODO, "- [x] a\n")
    site.turns()
    assert site.text(TODO) == "- [x] a\n"
    site.spool("alpha", 1, "end")
    site.turns()
    assert site.text(TODO) == ""


def test_a_persons_tick_waits_for_the_next_session(site):
    with site.keeper.editing.as_author(Author("person:alice", Evidence.PROVEN)) as editor:
        editor.put(TODO, b"- [x] a\n")
    site.turns()
    assert site.text(TODO) == "- [x] a\n"
    site.spool("alpha", 1, "start")
    site.turns()
    assert site.text(TODO) == ""


def test_a_project_is_compressed_once_its_writer_has_gone(site):
    site.spool("alpha", 1, "start", ("write", {"path": "projects/a.md"}))
    site.write("projects/a.md", PROJECT.replace("three tiers", "- [x] shipped"))
    site.turns()
    assert site.text("projects/a.md").endswith("kickoff held\n")
    site.spool("alpha", 1, "end")
    site.turns()
    assert site.text("projects/a.md").endswith("- [x] shipped\n")


def test_an_oversized_note_is_flagged_and_left_to_the_command(site, tmp_path, monkeypatch):
    monkeypatch.setattr(lifetimes, "MAX_ROUTINE_LINES", 5)
    paths, text = (TODO, "projects/x.md"), "- [x] a\n" * 6
    for path in paths:
        site.write(path, text)
    site.spool("alpha", 1, "start", WROTE, "end")
    site.turns()
    assert [site.text(path) for path in paths] == [text, text]
    server = ScratchVault(tmp_path)
    try:
        assert "run `kb tidy --apply`" in server.call("resume_project", project="x").text
        assert "run `kb tidy --apply`" in server.write(paths[1], "more", mode="append").text
        assert {change.path for change in run_tidy(server).changes} >= set(paths)
    finally:
        server.library.close()


def test_use_across_agents_reaches_the_indexes_and_the_servers(site, tmp_path):
    site.write("skills/nfs.md", "# Mounting shares\n")
    site.write("projects/a.md", PROJECT)
    site.write("agents/trial.md", "# 🧪 Trial\n")
    for session, agent in enumerate(("alpha", "beta", "alpha")):
        site.spool(agent, session, "start", ("read", {"path": "skills/nfs.md"}), "end")
    site.turns()
    assert "## Hot notes\n\n- [[skills/nfs]] — Mounting shares\n" in site.text("_workspace/index.md")
    assert "sessions.\n\n- [[agents/trial]] 🧪" in site.text("_workspace/profiles.md")
    server = ScratchVault(tmp_path)
    try:
        assert server.call("resume_project", project="a", scope="mount").data["hot_notes"] == [
            "skills/nfs.md"
        ]
        assert server.found("mounting") == ["skills/nfs.md"]
        assert server.call("get_links", path="nfs").data["backlinks"] == []
    finally:
        server.library.close()


def test_an_idle_turn_looks_at_nothing(site, monkeypatch):
    site.write(TODO, "- [x] a\n")
    site.turns()
    looks = []
    monkeypatch.setattr(site.job, "_look", looks.append)
    site.turns()
    assert looks == []


def test_the_keeper_does_it_unprompted(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write(TODO, "- [x] a\n")
        site.spool("alpha", 1, "start", WROTE, "end")
        wait_until(lambda: (site.root / TODO).read_text() == "")
        assert "- [x] a" in (site.root / "todo/archive/x.md").read_text()
        assert not site.keeper.threads.job_failures
