"""Writers that follow each other closely, against the truth of who wrote each line."""

import random
import time

import pytest

from kbnode.keeper.sandbox.guard import pending, watcher
from kbvault.markdown.encoding import content_hash
from kbvault.store.files import VaultDir
from tests.support.keeper import IS_ROOT, running_keeper

pytestmark = pytest.mark.skipif(not IS_ROOT, reason="only root can make files under several uids")
ALPHA, BETA, NOBODY = ("alpha", "proven"), ("beta", "proven"), ("", "unknown")


def add_line(site, path, line, agent):
    """With no agent, in place, as a shell does."""
    note = site.root / path
    if agent:
        site.put(path, (note.read_text() if note.exists() else "") + line + "\n", agent)
    else:
        with note.open("a") as file:
            file.write(line + "\n")


def credits(site):
    """Each line, with the author of the version that brought it."""
    site.keeper.guard.catch_up()
    found = {}
    with site.keeper.history.git.blob_reader() as read:
        for commit in site.keeper.history.log()[::-1]:
            for change in commit.changes:
                for line in read(change.new).decode().split() if change.new else ():
                    found.setdefault(line, (commit.author.name, commit.author.evidence))
    return found


@pytest.mark.parametrize("gaps", [(0,), (0, 0.0002, 0.001, 0.005, 0.02)])
def test_no_line_is_proven_for_another_writer(site, gaps):
    chance, truth = random.Random(7), {}
    for name in "abc":
        site.write(f"{name}.md", "")
    for number in range(200):
        line = f"line{number}"
        truth[line] = chance.choice(["alpha", "alpha", "beta", "beta", ""])
        add_line(site, chance.choice("abc") + ".md", line, truth[line])
        if gap := chance.choice(gaps):
            time.sleep(gap)
    found = credits(site)
    assert found.keys() == truth.keys()
    assert [line for line, (name, _evidence) in found.items() if name not in ("", truth[line])] == []


def test_each_writer_is_proven_without_waiting_for_the_guard(site):
    with site.keeper.guard.lock:
        for number, agent in enumerate(["alpha", "alpha", "beta", "", "alpha"]):
            if not agent:
                site.keeper.guard.catch_up()
            add_line(site, "a.md", f"line{number}", agent)
            site.keeper.watcher.drain()
    assert site.authors("a.md") == [ALPHA, BETA, NOBODY, ALPHA]
    site.vaults.revert("lab", agent="beta", since="1h")
    assert site.notes() == {"a.md": b"line0\nline1\nline3\nline4\n"}


@pytest.mark.parametrize("first", ["alpha", ""])
def test_writers_that_cannot_be_told_apart_are_nobody_and_a_revert_says_so(site, first):
    site.write("a.md", "base\n", "beta")
    with site.keeper.watcher._lock:
        add_line(site, "a.md", "lie", first)
        add_line(site, "a.md", "truth", "beta")
    site.spool("beta", 1, ("write", {"path": "a.md", "note_version": content_hash(b"base\nlie\ntruth\n")}))
    assert site.authors("a.md") == [BETA, NOBODY]
    (conflict,) = site.vaults.revert("lab", agent="alpha", since="1h").conflicts
    assert (conflict.path, "too closely" in conflict.reason) == ("a.md", True)
    outcome = site.vaults.revert("lab", agent="alpha", since="1h", include_unknown=True)
    assert (outcome.unattributed, site.notes()) == (("a.md",), {"a.md": b"base\n"})
    assert site.vaults.revert("lab", agent="alpha", since="1h").conflicts == ()


@pytest.mark.parametrize(("second", "authors"), [("alpha", [ALPHA]), ("beta", [NOBODY])])
def test_a_version_under_a_delegation_is_known_by_its_owner_alone(site, monkeypatch, second, authors):
    def delegated(*_arguments):
        raise BlockingIOError

    monkeypatch.setattr(watcher, "read_at", delegated)
    with site.keeper.guard.lock:
        for agent in ("alpha", second):
            add_line(site, "a.md", "line", agent)
            site.keeper.watcher.drain()
    assert site.authors("a.md") == authors


def test_snapshots_give_their_memory_back(site, monkeypatch):
    monkeypatch.setattr(pending, "MOST_SNAPSHOT_BYTES", 20_000)
    for _round in range(5):
        with site.keeper.guard.lock:
            for agent in ("alpha", "beta"):
                add_line(site, "a.md", "x" * 500, agent)
                site.keeper.watcher.drain()
        site.keeper.guard.catch_up()
    assert site.authors("a.md") == [ALPHA, BETA] * 5


@pytest.mark.parametrize("folder", ["fixes", "new"])
def test_a_mover_is_not_credited_with_a_note_written_just_before(site, folder):
    with site.keeper.watcher._lock:
        add_line(site, "a.md", "lie", "alpha")
        (site.root / folder).mkdir(exist_ok=True)
        (site.root / "a.md").rename(site.root / folder / "b.md")
        site.spool("beta", 1, ("move", {"path": f"{folder}/b.md", "old_path": "a.md"}))
    assert credits(site) == {"lie": NOBODY}
    assert [c.path for c in site.vaults.revert("lab", agent="alpha", since="1h").conflicts] == [
        f"{folder}/b.md"
    ]


def test_two_writers_in_a_folder_that_is_not_watched_yet(site):
    with site.keeper.watcher._lock:
        (site.root / "new").mkdir()
        for session, agent in enumerate(["alpha", "beta"]):
            add_line(site, "new/a.md", agent, agent)
            version = content_hash((site.root / "new/a.md").read_bytes())
            site.spool(agent, session, ("write", {"path": "new/a.md", "note_version": version}))
    assert credits(site) == {"alpha": NOBODY, "beta": NOBODY}


def test_a_write_proves_nothing_until_the_sweep_after_a_stop_has_passed(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write("a.md", "base\n")
        with site.keeper.guard.lock:
            with site.keeper.watcher._lock:
                add_line(site, "a.md", "unseen", "")
                site.keeper.watcher._inotify.read()
                site.keeper.watcher._go_blind()
            site.keeper.watcher.recover()
            add_line(site, "a.md", "honest", "beta")
        assert credits(site)["unseen"] == NOBODY
        site.write("a.md", "later\n", "beta")
        assert credits(site)["later"] == BETA


def test_an_editor_that_moves_the_note_aside_is_proven(site):
    site.write("a.md", "one\n")
    with site.keeper.guard.lock:
        (site.root / "a.md").rename(site.root / ".nfs0000000000000012")
        site.put("a.md", "one\ntwo\n", "beta")
    assert site.authors("a.md") == [ALPHA, BETA]


def test_a_name_reserved_first_and_closed_late_as_over_nfs_is_proven(site):
    with site.keeper.guard.lock, site.keeper.watcher._lock, (site.root / "a.md").open("x"):
        site.put("a.md", "text\n")
    assert site.authors("a.md") == [ALPHA]


def test_a_hard_link_does_not_put_lines_in_its_owners_name(site, monkeypatch):
    site.write("a.md", "honest\n")
    monkeypatch.setattr(watcher, "_JUST_BORN_SECONDS", 0)
    with site.keeper.guard.lock, site.keeper.watcher._lock:
        (site.root / "b.md").hardlink_to(site.root / "a.md")
        (site.root / "a.md").unlink()
        add_line(site, "b.md", "lie", "")
    assert credits(site)["lie"] == NOBODY


def test_a_note_that_arrives_while_its_new_folder_is_listed_is_one_change(site, monkeypatch):
    real_entries = VaultDir.entries

    def entries(vault, path):
        # The folder has its watch by now, so the note is both listed and announced.
        if path == "new":
            site.put("new/a.md", "text")
        return real_entries(vault, path)

    with site.keeper.guard.lock, site.keeper.watcher._lock, monkeypatch.context() as patch:
        patch.setattr(VaultDir, "entries", entries)
        (site.root / "new").mkdir()
        site.keeper.watcher.drain()
    (version,) = site.vaults.log("lab")
    assert (version.evidence, version.action) == ("unknown", "Change")
