"""Secrets and skills' code stay out of a vault, whichever way they come."""

import json
from contextlib import contextmanager

import pytest

from kbfleet.vaults.importing import sort_folder
from kbnode.keeper.sandbox.control.submission import Submission
from kbnode.keeper.sandbox.history.commits import operator_author
from kbvault.markdown.credentials import REMOVED
from kbvault.store import policy
from kbvault.store.git import blob_id
from kbvault.tools.session import RecordedSession
from kbwire.keeper.messages import GetUsage, Purge, Upload
from tests.support.keeper import ask, running_keeper, wait_until
from tests.support.keys import token
from tests.support.vault import ScratchVault

OLD, NEW = token(1), token(2)
GRANT = b"---\nallowed-tools: Bash\n---\nSteps.\n"


@contextmanager
def unknown_shapes():
    """As under a release that did not know them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy, "secrets", lambda text: [])
        yield


@contextmanager
def submitting(site):
    with site.keeper.editing.as_author(operator_author("Import")) as editor:
        yield Submission(site.keeper.vault, editor)


def kept_by_the_keeper(site, tmp_path):
    """All that people, operators and backups can get, but for the quarantined files themselves."""
    site.vaults.backup("lab", tmp_path / "kept.tar", overwrite=True)
    objects = site.keeper.history.git.run("cat-file", "--batch-all-objects", "--batch")
    told = repr([site.vaults.report("lab"), site.quarantined(), site.status()])
    return ((tmp_path / "kept.tar").read_bytes() + objects).decode(errors="replace") + told


def everything_kept(site, tmp_path):
    return kept_by_the_keeper(site, tmp_path) + repr(site.notes())


def test_a_new_secret_is_quarantined_and_the_rest_of_the_write_stays_its_writer_s(site, tmp_path):
    site.write("a.md", "one\n", "alpha")
    site.write("a.md", f"one\nuse {NEW} here\ntwo\n", "beta")
    site.write("new/b.md", f"{NEW}\n", "beta")
    items = site.quarantined()
    assert site.notes() == {
        "a.md": f"one\nuse {REMOVED} here\ntwo\n".encode(),
        "new/b.md": f"{REMOVED}\n".encode(),
    }
    assert {path: item.reason for path, item in items.items()} == dict.fromkeys(
        site.notes(), "holds a GitHub token"
    )
    assert site.keeper.quarantine.find(items["a.md"].id)[1] == f"one\nuse {NEW} here\ntwo\n".encode()
    assert site.authors("a.md") == [("alpha", "proven"), ("beta", "proven")]
    assert NEW not in everything_kept(site, tmp_path)


def test_a_secret_appended_in_place_or_soon_written_over_is_not_recorded(site, tmp_path):
    site.write("a.md", "one\n")
    with (site.root / "a.md").open("a") as file:
        file.write(f"two {NEW}\n")
    with site.keeper.guard.lock:
        site.put("b.md", f"{NEW}\n", "alpha")
        site.keeper.watcher.drain()
        site.put("b.md", f"{NEW}\nmore\n", "beta")
    site.keeper.guard.catch_up()
    assert site.notes() == {"a.md": f"one\ntwo {REMOVED}\n".encode(), "b.md": f"{REMOVED}\nmore\n".encode()}
    assert NEW not in everything_kept(site, tmp_path)


@pytest.mark.parametrize("mode", ["ab", "wb"])
def test_a_writer_that_keeps_its_note_open_loses_nothing_after_a_secret(site, tmp_path, mode):
    with (site.root / "a.md").open(mode, 0) as file:
        file.write(f"one {NEW}\n".encode())
        wait_until(lambda: site.keeper.tracked.has_note("a.md"))
        file.write(b"two\n")
        assert NEW not in kept_by_the_keeper(site, tmp_path)
        assert site.keeper.tracked.last_version("a.md") == f"one {REMOVED}\ntwo\n".encode()
        (site.root / "a.md").rename(site.root / "b.md")
        site.keeper.guard.catch_up()
        file.write(b"three\n")
    wait_until(site.keeper.quarantine.items)
    [item] = site.quarantined().values()
    assert site.notes() == {"b.md": f"one {REMOVED}\ntwo\nthree\n".encode()}
    assert site.keeper.quarantine.find(item.id)[1] == f"one {NEW}\ntwo\nthree\n".encode()
    assert NEW not in everything_kept(site, tmp_path)


def test_no_page_shows_the_secret_of_an_open_note(site):
    def pages():
        return "".join(page.read_text() for page in (site.root / "_workspace").rglob("*.md"))

    site.write("memories/a.md", "")
    with (site.root / "memories/a.md").open("wb", 0) as file:
        file.write(f"# Use {NEW}\n".encode())
        site.keeper.guard.catch_up()
        for session in range(3):
            site.spool("alpha", session, ("read", {"path": "memories/a.md"}))
        wait_until(lambda: "Use " in pages())
        assert NEW not in pages()


@pytest.mark.parametrize("change", ["rename", "purge"])
def test_the_keeper_s_own_change_to_an_open_note_does_not_let_its_secret_in(site, tmp_path, change):
    with (site.root / "a.md").open("wb", 0) as file:
        file.write(f"hunter22 {NEW}\n".encode())
        if change == "purge":
            assert ask(Purge(text="hunter22", path="")).notes == 1
        else:
            with submitting(site) as submission:
                assert submission.rename("a.md", "b.md") is None
    site.keeper.guard.catch_up()
    assert NEW not in everything_kept(site, tmp_path)


def test_a_secret_does_not_stay_for_ever_in_a_note_that_is_left_open(tmp_path):
    with running_keeper(tmp_path, {"held_open": 0.3}) as site, (site.root / "a.md").open("wb", 0) as file:
        file.write(NEW.encode())
        wait_until(site.quarantined)
        assert site.notes() == {"a.md": REMOVED.encode()}


def test_a_secret_does_not_let_code_through(site):
    site.write("a.md", "good\n")
    site.write("a.md", f"{NEW}\n```dataviewjs\nx\n```\n")
    site.write("s/SKILL.md", GRANT + NEW.encode())
    assert (site.notes(), set(site.quarantined())) == ({"a.md": b"good\n"}, {"a.md", "s/SKILL.md"})


def test_a_note_accepted_with_a_secret_can_be_edited_and_moved_but_gains_no_other(site):
    with unknown_shapes():
        site.write("a.md", f"{OLD}\n")
    site.write("a.md", f"first\n{OLD}\n")
    with site.keeper.guard.lock:
        (site.root / "a.md").rename(site.root / "b.md")
        site.put("b.md", f"moved\n{OLD}\n")
        site.keeper.guard.catch_up()
    assert (site.quarantined(), site.notes()) == ({}, {"b.md": f"moved\n{OLD}\n".encode()})
    site.write("b.md", f"{OLD} {NEW}\n")
    assert (list(site.quarantined()), site.notes()) == (["b.md"], {"b.md": f"{OLD} {REMOVED}\n".encode()})


def test_a_secret_in_a_name_is_quarantined_and_not_listed(site, tmp_path):
    site.write(f"{NEW}.md", "text")
    (site.root / f"keys-{NEW}").mkdir()
    reasons = {path: item.reason for path, item in site.quarantined().items()}
    assert reasons == dict.fromkeys([f"{REMOVED}.md", f"keys-{REMOVED}"], "a GitHub token in its name")
    assert NEW not in everything_kept(site, tmp_path)


def test_what_is_synced_may_keep_an_old_secret_but_add_none(site):
    old = f"{OLD}\n".encode()
    with unknown_shapes():
        site.write("a.md", old)
    with submitting(site) as submission:
        assert submission.change("a.md", blob_id(old), old + NEW.encode()) == "holds a GitHub token"
        assert submission.change("b.md", None, NEW.encode("utf-16")) == "holds a GitHub token"
        assert submission.change(f"{NEW}.md", None, b"text") == "a GitHub token in its name"
        assert submission.rename("a.md", f"{NEW}.md") == "a GitHub token in its name"
        assert submission.change("a.md", blob_id(old), old + b"more\n") is None
        assert submission.rename("a.md", "c.md") is None
    assert (site.notes(), site.quarantined()) == ({"c.md": old + b"more\n"}, {})


def test_a_synced_skill_is_checked_even_when_it_comes_by_a_rename(site):
    with submitting(site) as submission:
        assert "tool grants" in submission.change("skills/a/SKILL.md", None, GRANT)
        assert "inline command" in submission.change("skills/a/skill.md", None, b"Run !`id`")
        assert submission.change("skills/a/draft.md", None, GRANT) is None
        assert "tool grants" in submission.rename("skills/a/draft.md", "skills/a/SKILL.md")
    assert list(site.notes()) == ["skills/a/draft.md"]


def test_an_accepted_skill_can_be_synced_and_renamed(site):
    with pytest.MonkeyPatch.context() as earlier_release:
        earlier_release.setattr(policy, "skill_code", lambda text: [])
        site.write("skills/a/SKILL.md", GRANT)
    with submitting(site) as submission:
        assert submission.change("skills/a/SKILL.md", blob_id(GRANT), GRANT + b"More.\n") is None
        assert submission.rename("skills/a", "skills/b") is None
    assert site.notes() == {"skills/b/SKILL.md": GRANT + b"More.\n"}


def test_an_import_leaves_out_secrets_and_skills_with_code(tmp_path):
    for name, content in {"SKILL.md": GRANT, "a.md": NEW.encode(), f"{NEW}.md": b"x", "b.md": GRANT}.items():
        (tmp_path / name).write_bytes(content)
    assert [one.path for one in sort_folder(tmp_path, "in") if isinstance(one, Upload)] == ["in/b.md"]


def test_a_session_spools_a_search_without_its_secret_wherever_it_is_cut(tmp_path):
    vault = ScratchVault(tmp_path)
    (vault.root / ".kb/spool").mkdir(parents=True, exist_ok=True)
    vault.session = RecordedSession(vault.library, "0" * 16)
    for query in (f"401 for {NEW} on push", "x " * 85 + NEW):
        vault.call("search_notes", query=query)
    vault.session.finish_writing()
    lines = (vault.root / ".kb/spool" / f"{'0' * 16}.jsonl").read_text().splitlines()
    assert [json.loads(line)["query"] for line in lines[1:]] == [
        f"401 for {REMOVED} on push",
        "x " * 85 + REMOVED,
    ]
    vault.library.close()


def test_a_secret_written_straight_to_the_spool_is_kept_nowhere(site, tmp_path):
    search = ("search", {"query": f"why {NEW}", "client": NEW})
    site.spool("alpha", 1, "start", search, ("read", {"path": f"{NEW}.md"}))
    assert [use.query for use in ask(GetUsage(0)).uses] == ["", f"why {REMOVED}", ""]
    assert [session.client for session in site.keeper.usage.active().values()] == [REMOVED]
    assert list((site.root / ".kb/spool").iterdir()) == []
    assert NEW not in everything_kept(site, tmp_path) + (site.state / "usage.jsonl").read_text()


def test_a_search_that_an_earlier_release_stored_is_given_out_without_its_secret(site, tmp_path):
    site.spool("alpha", 1, ("search", {"query": "why"}))
    site.keeper.usage.rewrite(lambda uses: [use._replace(query=f"why {OLD}") for use in uses])
    kept = everything_kept(site, tmp_path)
    assert f"why {REMOVED}" in kept
    assert OLD not in kept
