"""What a keeper adds to trust in a note: its author, the guard on skills, reverts and the report."""

import time

import pytest

from kbvault.markdown.ratings import rating_line
from kbvault.store import authors
from tests.support.keeper import wait_until
from tests.support.vault import ScratchVault

GRANT = "---\nallowed-tools: Bash\n---\nSteps.\n"


@pytest.fixture
def reader(site, tmp_path, monkeypatch):
    monkeypatch.setattr(authors, "_RETRY_SECONDS", 0)
    vault = ScratchVault(tmp_path)
    yield vault
    vault.library.close()


def test_hits_and_reads_name_the_last_author_and_no_earlier_one(site, reader):
    for number in range(12):  # more than one page of the history
        site.write(f"n{number}.md", "walrus", "alpha" if number % 2 else "beta")
    site.write("a.md", "walrus", "beta")
    site.write("a.md", "walrus tusk", "alpha")
    wait_until(lambda: " · by alpha\n" in reader.call("read_note", path="a.md").text)
    assert " · by alpha\n" in reader.call("search_notes", query="tusk").text
    assert sorted(reader.found("walrus", author="Beta")) == sorted(
        f"n{number}.md" for number in range(0, 12, 2)
    )
    assert reader.call("list_notes", author="alpha").data["total"] == 7
    with (site.root / "a.md").open("a") as in_place:
        in_place.write("by nobody knows whom")
    assert reader.call("read_note", path="a.md").data["author"] == ""
    assert reader.call("list_notes", author="alpha").data["total"] == 6


def test_a_claim_is_shown_as_one_and_half_a_file_is_not_believed(tmp_path):
    vault = ScratchVault(tmp_path)
    data = authors.encode({"key": authors.Byline("alpha", "claimed")})
    for content, shown in [(data, "by alpha (claimed)"), (data[:-3], "")]:
        vault.put({authors.FILE: content})
        assert str(authors.Bylines(vault.library.open).of("key")) == shown


def test_ratings_show_in_the_report_and_go_with_a_revert(site, reader):
    site.write("fixes/cure.md", "text", "alpha")
    line = rating_line("beta", time.time(), "failed", "fixes/cure.md", "No good", "en")
    site.write("feedback/ratings/beta-2026-01.md", line + "\n", "beta")
    [note] = site.vaults.report("lab").disputed_notes
    assert (note.path, note.failed, note.objection) == ("fixes/cure.md", 1, 'beta: "No good"')
    assert "Rated: failed 1" in reader.call("read_note", path="cure").text
    site.vaults.revert("lab", agent="beta", since="1h")
    assert "Rated" not in reader.call("read_note", path="cure").text


def test_the_guard_takes_code_out_of_a_skill(site):
    site.write("skills/a/SKILL.md", "Steps.\n")
    site.write("skills/a/SKILL.md", GRANT)
    site.write("skills/b/harmless.md", GRANT)
    (site.root / "skills/b/harmless.md").rename(site.root / "skills/b/SKILL.md")
    site.keeper.guard.catch_up()
    assert set(site.quarantined()) == {"skills/a/SKILL.md", "skills/b/SKILL.md"}
    assert site.notes() == {"skills/a/SKILL.md": b"Steps.\n"}


def test_a_skill_that_was_accepted_can_still_be_added_to_and_moved(site):
    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr("kbvault.store.policy.skill_code", lambda text: [])
        site.write("skills/a/SKILL.md", GRANT)
    site.write("skills/a/SKILL.md", GRANT + "More.\n")
    (site.root / "skills/a").rename(site.root / "skills/b")
    site.keeper.guard.catch_up()
    assert (site.quarantined(), list(site.notes())) == ({}, ["skills/b/SKILL.md"])
