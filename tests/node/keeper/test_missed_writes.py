"""Who is named for the writes that a keeper never committed, as after a power cut."""

import os
import random
from contextlib import contextmanager

import pytest

from kbnode.keeper.sandbox.history.missed_writes import ReportedWrite, missed_versions
from kbvault.markdown.encoding import content_hash
from kbvault.tools.session import RecordedSession
from tests.support.keeper import IS_ROOT, UIDS, running_keeper, wait_until
from tests.support.vault import ScratchVault

as_two_agents = pytest.mark.skipif(not IS_ROOT, reason="only root can make files under several uids")
NOTE = "memories/lines.md"


@contextmanager
def servers(folder):
    """Gives a call that writes through an agent's server. The block ends with no session ended."""
    vault = ScratchVault(folder)
    sessions = {agent: RecordedSession(vault.library, f"{uid:016x}") for agent, uid in UIDS.items()}

    def write(agent, content, mode="append", **arguments):
        vault.session = sessions[agent]
        vault.call("write_note", path=NOTE, content=content, mode=mode, **arguments)
        spool = vault.root / f".kb/spool/{UIDS[agent]:016x}.jsonl"
        assert content_hash(vault.bytes_of(NOTE)) in spool.read_text()  # by the time of the answer
        os.chown(spool, UIDS[agent], -1)

    try:
        yield write
    finally:
        for session in sessions.values():
            session.finish_writing()
        vault.library.close()


@as_two_agents
def test_each_append_gets_its_author_and_a_shells_line_none(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write(NOTE, "- first\n")
    with servers(tmp_path) as write:
        write("beta", "- b1")
        write("alpha", "- a1")
        with (site.root / NOTE).open("a") as note:
            note.write("- shell\n")
        write("beta", "- b2")
        with running_keeper(tmp_path) as site:
            assert site.authors(NOTE) == [
                ("alpha", "proven"),
                ("beta", "claimed"),
                ("alpha", "claimed"),
                ("", "unknown"),
                ("beta", "claimed"),
            ]
            site.vaults.revert("lab", agent="beta", since="1h")
            assert [line for line in (site.root / NOTE).read_text().splitlines() if line[:2] == "- "] == [
                "- first",
                "- a1",
                "- shell",
            ]


@as_two_agents
def test_a_notes_only_change_gets_its_author_whatever_its_mode(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write(NOTE, "- old\n- kept\n")
    with servers(tmp_path) as write:
        write("beta", "- new", "edit", old_text="- old")
        with running_keeper(tmp_path, {"commit": 0}) as site:
            assert site.authors(NOTE) == [("alpha", "proven"), ("beta", "claimed")]


def test_an_ended_sessions_writes_stay_in_the_spool_until_they_can_be_committed(tmp_path):
    with running_keeper(tmp_path, {"commit": 60}) as site:
        site.spool("alpha", 1, ("write", {"path": NOTE, "note_version": "1"}), "end")
        site.spool("alpha", 2, "start", "end")
        assert [file.stem for file in (site.root / ".kb/spool").iterdir()] == [f"{1:016x}"]
    with running_keeper(tmp_path) as site:
        wait_until(lambda: not any((site.root / ".kb/spool").iterdir()))


@pytest.mark.parametrize("seed", range(20))
def test_a_line_is_credited_to_its_writer_if_it_was_reported_and_else_to_nobody(seed):
    chance = random.Random(seed)
    recorded = chance.choice([None, b"", b"start\n"])
    text, reported, truth = recorded, {}, {}
    for number in range(30):
        line, before = b"line%d" % number, text
        text = (text or b"") + line + b"\n"
        truth[line] = agent = chance.choice(["alpha", "beta", ""])
        if agent:
            old_version = "" if before is None else content_hash(before)
            reported[content_hash(text)] = {ReportedWrite(agent, old_version)}
    credited = {}
    for version, author in missed_versions(recorded, text, reported):
        for line in version.split():
            credited.setdefault(line, author.name)
    assert {line: credited.get(line, "") for line in truth} == truth


def test_a_write_that_two_agents_report_and_a_note_cut_back_name_nobody():
    one, two, three = b"1\n", b"1\n2\n", b"1\n2\n3\n"
    alpha, beta = (ReportedWrite(agent, content_hash(one)) for agent in ("alpha", "beta"))
    assert list(missed_versions(one, two, {content_hash(two): {alpha, beta}})) == []
    assert list(missed_versions(three, two, {content_hash(two): {alpha}})) == []
