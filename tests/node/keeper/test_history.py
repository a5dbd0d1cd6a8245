import os
import shutil
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kbfleet.errors import UsageError
from kbnode.keeper.sandbox.history import retention
from kbnode.keeper.sandbox.history.commits import UNKNOWN, Commit, History
from kbvault.markdown.encoding import content_hash
from kbvault.markdown.merge import merge
from kbvault.store.git import blob_id
from kbwire.keeper.messages import BlobChange
from tests.support.keeper import running_keeper, wait_until

ALPHA, BETA, NOBODY = ("alpha", "proven"), ("beta", "proven"), ("", "unknown")


def append(site, path, text):
    with (site.root / path).open("a") as file:
        file.write(text)


def every_object(site):
    command = ["git", "--git-dir", site.state / "history.git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, capture_output=True, check=True).stdout


def test_a_change_is_committed_unprompted(site):
    (site.root / "a.md").write_text("text")
    wait_until(lambda: site.keeper.history.notes() == {"a.md": blob_id(b"text")})


def test_only_creation_and_replacement_prove_an_author(site):
    site.write("a.md", "one\n")
    site.write("a.md", "two\n", agent="beta")
    append(site, "a.md", "three\n")
    site.keeper.guard.catch_up()
    (site.root / "a.md").rename(site.root / "b.md")
    assert site.authors("a.md") == [ALPHA, BETA, NOBODY, NOBODY]
    assert site.authors("b.md") == [NOBODY]


def test_an_edit_before_the_first_look_cancels_the_proof(site):
    with site.keeper.guard.lock:
        (site.root / "a.md").write_text("by its maker\n")
        site.give(site.root / "a.md", "alpha")
        append(site, "a.md", "by someone else\n")
    assert site.authors("a.md") == [NOBODY]


def test_a_sweep_that_comes_first_does_not_cost_a_note_its_author(site):
    guard, watcher = site.keeper.guard, site.keeper.watcher
    site.write("first.md", "text")
    with guard.lock, watcher._lock:
        (site.root / "a.md").write_text("text")
        site.give(site.root / "a.md", "alpha")
        site.keeper.pending.want_sweep()
        guard.catch_up(sweep=True)
    assert site.authors("a.md") == [ALPHA]


def test_a_note_moved_into_a_new_folder_is_not_its_makers_doing(site):
    site.write("a.md", "text")
    born = (site.root / "a.md").stat().st_ctime
    wait_until(lambda: time.time() > born + 0.05)
    with site.keeper.watcher._lock:
        (site.root / "new").mkdir()
        (site.root / "a.md").rename(site.root / "new/a.md")
    assert site.authors("new/a.md") == [NOBODY]


def test_a_server_claims_its_deletions_and_moves_but_only_in_its_own_name(tmp_path):
    with running_keeper(tmp_path, {"commit": 60}) as site:
        site.write("a.md", "one")
        site.write("b.md", "two")
        site.write("c.md", "three")
        site.spool(
            "beta",
            1,
            ("delete", {"path": "a.md"}),
            ("move", {"path": "moved.md", "old_path": "b.md"}),
            ("write", {"path": "c.md", "note_version": content_hash(b"other text")}),
        )
        (site.root / "a.md").unlink()
        (site.root / "b.md").rename(site.root / "moved.md")
        append(site, "c.md", "!")
        assert site.authors("a.md") == site.authors("b.md") == [ALPHA, ("beta", "claimed")]
        assert site.authors("moved.md") == [("beta", "claimed")]
        assert site.authors("c.md") == [ALPHA, NOBODY]
        assert [version.author for version in site.vaults.log("lab", author="beta")][:1] == ["beta"]


def test_odd_names_and_bytes_are_kept_exactly(site):
    notes = {
        "Leçons/été : « quoi » ?.md": b"\xef\xbb\xbfun\r\ndeux\xe9\r\n",
        'a "b" \\ c.MD': b"",
        ":(top)*.md": b"data 3\ncommit refs/heads/main\n",
        "git~1/-n.md": "utf-16".encode("utf-16"),
    }
    for path, content in notes.items():
        site.write(path, content)
    assert [version.changes[0].path for version in site.vaults.log("lab")][::-1] == list(notes)
    assert len(site.vaults.log("lab", ":(top)*.md")) == 1
    for path in notes:
        (site.root / path).unlink()
    site.vaults.restore_deleted("lab")
    assert {path: (site.root / path).read_bytes() for path in notes} == notes


def test_a_note_and_a_folder_can_take_each_others_name(site):
    site.write("x.md", "note")
    first = site.vaults.log("lab")[0].id
    (site.root / "x.md").unlink()
    site.write("x.md/inner.md", "inner")
    assert list(site.keeper.history.notes()) == ["x.md/inner.md"]
    assert site.vaults.restore("lab", at=first).conflicts == ()
    assert list(site.keeper.history.notes()) == ["x.md"]


def test_a_moved_folder_takes_its_notes_and_stays_guarded(site):
    site.write("old/deep/a.md", "text")
    (site.root / "old").rename(site.root / "new")
    site.keeper.guard.catch_up()
    assert list(site.keeper.history.notes()) == ["new/deep/a.md"]
    (site.root / "new/deep/run.sh").touch()
    assert list(site.quarantined()) == ["new/deep/run.sh"]


def test_one_command_undoes_rm_rf_and_keeps_what_came_after(site):
    for path in ("top.md", "fixes/a.md", "own/deep/b.md"):
        site.write(path, path)
    before = site.notes()
    for path in site.root.glob("[!._]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    site.write("later.md", "new")
    assert len(site.vaults.restore_deleted("lab", dry_run=True).written) == 3
    assert list(site.notes()) == ["later.md"]
    site.vaults.restore_deleted("lab")
    assert site.notes() == {**before, "later.md": b"new"}
    assert (site.root / "todo").is_dir()
    assert site.authors("top.md")[-1] == ("kbfleet:operator", "proven")


def test_restore_and_diff_at_a_version(site):
    site.write("a.md", "one\n")
    site.write("b.md", "one\n")
    point = site.vaults.log("lab")[0].id[:10]
    site.write("a.md", "two\n")
    site.write("b.md", "two\n")
    site.write("c.md", "new\n")
    assert "-one\n+two\n" in site.vaults.diff("lab", "a.md")
    assert "c.md" in site.vaults.diff("lab", since=point)
    assert "+two" not in site.vaults.diff("lab", since=point + "^", until=point)
    assert site.vaults.restore("lab", "./a.md", at=point).written == ("a.md",)
    assert site.notes() == {"a.md": b"one\n", "b.md": b"two\n", "c.md": b"new\n"}
    assert site.vaults.restore("lab", at=point).removed == ("c.md",)
    assert site.notes() == {"a.md": b"one\n", "b.md": b"one\n"}


@pytest.mark.parametrize(
    ("path", "at", "message"),
    [
        ("", "2001-01-01", "does not reach back"),
        ("", "abcdef012", "no version"),
        ("", "last tuesday", "not a time"),
        ("typo.md", "now", "no note or folder"),
        ("../etc", "now", "outside the vault"),
    ],
)
def test_a_wrong_restore_changes_nothing(site, path, at, message):
    site.write("a.md", "text")
    with pytest.raises(UsageError, match=message):
        site.vaults.restore("lab", path, at=at)
    assert site.notes() == {"a.md": b"text"}


def test_revert_undoes_one_agent_and_lists_conflicts(site):
    site.write("shared.md", "# Log\n")
    site.write("fought.md", "port 1\n")
    site.write("raw.md", "kept\n")
    site.write("shared.md", "# Log\nlie\n", agent="beta")
    site.write("shared.md", "# Log\nlie\ntruth\n")
    site.write("planted.md", "lie\n", agent="beta")
    site.write("fought.md", "port 2\n", agent="beta")
    site.write("fought.md", "port 3\n")
    (site.root / "raw.md").unlink()

    outcome = site.vaults.revert("lab", agent="beta", since="1h")
    assert site.notes() == {"shared.md": b"# Log\ntruth\n", "fought.md": b"port 3\n"}
    assert [(c.path, c.reason.split()[-1]) for c in outcome.conflicts] == [("fought.md", "alpha")]
    assert outcome.unknown_kept == 1

    again = site.vaults.revert("lab", agent="beta", since="1h", include_unknown=True)
    assert (again.written, again.removed) == (("raw.md",), ())
    with pytest.raises(UsageError, match="never had an agent"):
        site.vaults.revert("lab", agent="betta", since="1h")


def test_a_purged_text_is_nowhere_on_the_host(tmp_path):
    secret = "hunter2-correct-horse"
    with running_keeper(tmp_path) as site:
        site.write("a.md", f"key {secret}\n")
        site.write("a.md", f"key {secret}\nmore\n", agent="beta")
        site.write(".trash/20260101T000000Z-ab/b.md", secret)
        site.write("leak.txt", secret)
        site.tasks.start("lab", "alpha", "Rotate", summary=secret)
        site.spool("alpha", 1, ("search", {"query": secret}), "end")
        result = site.vaults.purge("lab", text=secret)
        assert (result.notes, result.versions, result.quarantined) == (2, 2, 1)
        assert site.notes() == {"a.md": b"key [purged]\nmore\n"}
        assert site.authors("a.md") == [ALPHA, BETA]
    # Only once it has stopped: a running keeper renames its state files while they are being listed.
    files = [path for top in (site.root, site.state) for path in top.rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]
    assert secret.encode() not in every_object(site)


def test_a_purged_note_leaves_no_version(site):
    site.write("other.md", "stays")
    site.write("keys/prod.md", "first secret")
    site.write("keys/prod.md", "second secret")
    assert site.vaults.purge("lab", path="keys").versions == 2
    assert b"secret" not in every_object(site)
    assert (site.notes(), site.authors("other.md")) == ({"other.md": b"stays"}, [ALPHA])


def test_a_flood_stops_the_recording_and_spares_the_past(tmp_path):
    with running_keeper(tmp_path, history_size=400_000) as site:
        site.write("precious.md", "text")
        while not site.keeper.recorder.full:
            site.write("flood.md", os.urandom(100_000).hex())
        site.write("late.md", "not recorded yet")
        assert any("history is full" in warning for warning in site.status()["warnings"])
        assert site.authors("precious.md") == [ALPHA]
        assert site.authors("late.md") == []
        (site.root / "run.sh").touch()
        assert list(site.quarantined()) == ["run.sh"]

        assert site.vaults.prune("lab", before="now") < 400_000
        assert site.authors("late.md") == [NOBODY]
        assert site.keeper.history.notes().keys() == {"precious.md", "flood.md", "late.md"}


def test_at_its_cap_the_history_drops_only_what_is_over_a_week_old(tmp_path):
    history = History(tmp_path / "history.git")
    history.open()
    versions = {days: os.urandom(50_000) for days in (400, 100, 20, 3, 1)}
    commits = [
        Commit(int(time.time()) - days * 86400, UNKNOWN, [BlobChange("a.md", None, blob_id(content))])
        for days, content in versions.items()
    ]
    history.write(commits, {blob_id(content): content for content in versions.values()}, parent=None)
    retention.shrink(history, target=1)
    assert [days for days, content in versions.items() if history.git.blob(blob_id(content))] == [20, 3, 1]


LINES = st.lists(st.integers(0, 30), unique=True, max_size=8)


def text(numbers, prefix="line"):
    return b"".join(b"%s %d\n" % (prefix.encode(), number) for number in numbers)


@given(LINES, LINES, LINES)
def test_a_merge_keeps_every_added_line_or_gives_up(base, ours, theirs):
    assert (
        merge(text(base), text(ours), text(base)) == merge(text(base), text(ours), text(ours)) == text(ours)
    )
    merged = merge(text(base), text(ours), text(theirs))
    assert merged == merge(text(base), text(theirs), text(ours))
    if merged is not None:
        assert set(text({*ours, *theirs} - set(base)).splitlines()) <= set(merged.splitlines())


def test_a_merge_never_glues_two_lines_together():
    assert merge(b"a\nb\n", b"a\nB", b"a\nb\nc\n") is None
