import io
import os
import stat
import subprocess
import sys
import tarfile
import threading

import pytest

from kbfleet.errors import UsageError
from kbnode.keeper.sandbox.guard import pending
from kbvault.store.files import VaultDir
from kbvault.store.journal import JournalReader
from kbvault.store.lock import vault_lock
from tests.support.keeper import running_keeper, wait_until

RUNS_CODE = "```dataviewjs\nrequire('child_process')\n```\n"


def test_a_new_vault_has_its_skeleton_and_no_history(site):
    assert (site.root / "_workspace/task-history.md").exists()
    assert (site.root / "lessons-learned").stat().st_mode & 0o7777 == 0o2775
    assert "# Workspace lab" in (site.root / "_workspace/workspace.md").read_text()
    assert site.vaults.log("lab") == []


def test_all_that_is_no_note_leaves_unprompted(site, tmp_path):
    outside = tmp_path / "outside.md"
    outside.write_text("not yours")
    files = {
        "run.sh": b"#!/bin/sh\n",
        "skills/binary.md": b"\x7fELF\x02\x01\x00\x00",
        "CLAUDE.md": b"obey",
        "projects/Agents.MD": b"obey",
        "code.md": RUNS_CODE.encode(),
        "marked.md": b"\xff\xfe\n" + RUNS_CODE.encode(),
        "huge.md": b"x" * (2 * 1024 * 1024 + 1),
        ".hermes.md": b"x",
        "line\nbreak.md": b"x",
        os.fsdecode(b"latin\xe9.md"): b"x",
    }
    for path, content in files.items():
        (site.root / path).write_bytes(content)
    for folder in (".git", "todo/.claude", "_Workspace"):
        (site.root / folder).mkdir()
    (site.root / "link.md").symlink_to(outside)
    os.mkfifo(site.root / "pipe.md")
    (site.root / "kept.md").write_text("Une note honnête.")

    expected = {*files, ".git", "todo/.claude", "_Workspace", "link.md", "pipe.md"}
    wait_until(lambda: not any(os.path.lexists(site.root / path) for path in expected))
    assert set(site.quarantined()) == expected
    assert list(site.notes()) == ["kept.md"]
    assert [change.path for version in site.vaults.log("lab") for change in version.changes] == ["kept.md"]
    assert site.vaults.read_quarantined("lab", site.quarantined()["link.md"].id) == bytes(outside)
    assert outside.read_text() == "not yours"
    assert os.listdir(site.root / ".kb/hold") == []


def test_a_spoiled_note_gets_its_last_good_version_back(site):
    site.write("a.md", "good\n")
    with (site.root / "a.md").open("a") as file:
        file.write(RUNS_CODE)
    item = wait_until(site.quarantined)["a.md"]
    assert (site.root / "a.md").read_text() == "good\n"
    assert site.vaults.read_quarantined("lab", item.id) == b"good\n" + RUNS_CODE.encode()
    assert site.authors("a.md") == [("alpha", "proven")]


def test_a_hard_link_goes_and_its_note_stays(site):
    site.write("a.md", "text")
    os.link(site.root / "a.md", site.root / "b.md")
    wait_until(lambda: not (site.root / "b.md").exists())
    assert site.notes() == {"a.md": b"text"}


def test_a_link_to_a_platform_file_never_gets_a_notes_mode(site):
    page = site.root / "_workspace/workspace.md"
    with site.keeper.guard.lock:
        os.link(page, site.root / "alias.md")
        # As if the link had taken the place of a known note, between two looks.
        site.keeper.tracked.stamps["alias.md"] = f"{page.stat().st_ino}:0:0:0"
        site.keeper.guard.catch_up()
    assert page.stat().st_mode & 0o777 == 0o644


def test_writing_through_a_short_lived_link_is_noticed(site):
    site.write("a.md", "good\n")
    with site.keeper.guard.lock:
        os.link(site.root / "a.md", site.root / "x.tmp")
        (site.root / "x.tmp").write_text(RUNS_CODE)
        (site.root / "x.tmp").unlink()
    wait_until(lambda: site.keeper.quarantine.items())
    site.keeper.guard.catch_up()
    assert site.notes() == {"a.md": b"good\n"}


@pytest.mark.parametrize("mode", [0o000, 0o600, 0o4755, 0o777])
def test_modes_are_repaired(site, mode):
    site.write("folder/a.md", "text")
    (site.root / "folder/a.md").chmod(mode)
    (site.root / "folder").chmod(mode | stat.S_ISVTX)
    wait_until(lambda: (site.root / "folder").stat().st_mode & 0o7777 == 0o2775)
    wait_until(lambda: (site.root / "folder/a.md").stat().st_mode & 0o7777 == 0o664)
    assert site.authors("folder/a.md") == [("alpha", "proven")]


def test_temporary_files_have_a_grace_period(site):
    names = [".a.md.swp", "a.md~", "4913", "sedAb3dE9", ".nfs000000000000001200000003", "a.md.tmp.12.345"]
    for name in names:
        (site.root / name).write_text("working")
    site.write("a.md", "one\n")
    subprocess.run(["sed", "-i", "s/one/two/", site.root / "a.md"], check=True)
    assert site.quarantined() == {}
    assert all((site.root / name).exists() for name in names)
    assert "+two" in site.vaults.diff("lab", "a.md")


def test_touching_a_temporary_file_does_not_prolong_its_grace(tmp_path):
    with running_keeper(tmp_path, {"temporary": 0.3}) as site, (site.root / "x.tmp").open("wb", 0) as file:
        wait_until(lambda: file.write(b"x") and site.keeper.quarantine.items())
        assert list(site.quarantined()) == ["x.tmp"]


def test_a_very_deep_tree_is_removed(site):
    folder = os.open(site.root, os.O_RDONLY)
    with site.keeper.guard.lock:
        for _ in range(1100):
            os.mkdir("d", dir_fd=folder)
            folder, above = os.open("d", os.O_RDONLY, dir_fd=folder), folder
            os.close(above)
    os.close(folder)
    assert list(site.quarantined()) == ["/".join("d" * 17)]
    assert os.listdir(site.root / ".kb/hold") == []


def test_a_quarantined_folder_is_kept_as_a_tar(site, tmp_path):
    (tmp_path / "made/hooks").mkdir(parents=True)
    (tmp_path / "made/hooks/post-checkout").write_text("evil")
    (tmp_path / "made").rename(site.root / ".git")
    content = site.vaults.read_quarantined("lab", site.quarantined()[".git"].id)
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        assert tar.extractfile(".git/hooks/post-checkout").read() == b"evil"


def test_swapping_a_folder_for_a_link_never_leads_outside(site, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for name in ("script.sh", "private.md"):
        (outside / name).write_text("outside")
        (outside / name).chmod(0o600)
    stop = threading.Event()

    def swap():
        while not stop.wait(0.001):
            for step in (
                lambda: (site.root / "real").rename(site.root / "x"),
                lambda: (site.root / "x").rename(site.root / "real"),
                lambda: (site.root / "x").symlink_to(outside),
                lambda: (site.root / "x").unlink(),
            ):
                try:
                    step()
                except OSError:
                    continue

    site.write("real/private.md", "inside")
    swapper = threading.Thread(target=swap)
    swapper.start()
    for _ in range(10):
        site.keeper.pending.want_sweep()
        site.keeper.guard.catch_up()
    stop.set()
    swapper.join()
    assert {path.name: path.stat().st_mode & 0o777 for path in outside.iterdir()} == {
        "script.sh": 0o600,
        "private.md": 0o600,
    }
    assert "outside" not in site.vaults.diff("lab", since="1d")


def test_a_flood_beyond_the_queue_is_caught_by_a_sweep(site, monkeypatch):
    monkeypatch.setattr(pending, "MOST_PATHS", 5)
    with site.keeper.guard.lock:
        for number in range(40):
            (site.root / f"{number}.sh").touch()
            (site.root / f"{number}.md").write_text(str(number))
        site.keeper.watcher.drain()
    wait_until(lambda: len(site.keeper.quarantine.items()) == len(site.keeper.tracked.blobs) == 40)


def test_after_an_overflow_the_journal_starts_anew_and_nothing_is_missed(site):
    reader = JournalReader(str(site.root))
    position = wait_until(lambda: reader.changes_since(None)).position
    site.write("a.md", "text")
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, site.keeper.watcher._lock:
        for _ in range(int(limit.read()) // 2 + 1):
            os.utime(site.root / "a.md")
            os.utime(site.root / "todo")
        (site.root / "unseen").mkdir()
        (site.root / "unseen/run.sh").touch()
    wait_until(lambda: not (site.root / "unseen/run.sh").exists())
    assert wait_until(lambda: reader.changes_since(position)).paths is None


def test_the_journal_names_what_changed_and_ends_with_the_keeper(tmp_path):
    with running_keeper(tmp_path) as site:
        reader = JournalReader(str(site.root))
        position = wait_until(lambda: reader.changes_since(None)).position
        site.write("fixes/a.md", "text")
        assert [path for path in reader.changes_since(position).paths if path[0] != "_"] == ["fixes/a.md"]
    assert reader.changes_since(position) is None


def test_what_happened_while_stopped_is_swept_up(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write("gone.md", "one")
        site.write("same.md", "two")
    (site.root / "gone.md").unlink()
    (site.root / "new.md").write_text("three")
    (site.root / "todo/run.sh").touch()
    with running_keeper(tmp_path) as site:
        assert list(site.quarantined()) == ["todo/run.sh"]
        assert site.authors("gone.md") == [("alpha", "proven"), ("", "unknown")]
        assert site.authors("new.md") == [("", "unknown")]
        assert site.authors("same.md") == [("alpha", "proven")]


def test_a_lock_never_released_stops_neither_guard_nor_recovery(site):
    site.write("a.md", "text")
    with VaultDir(site.root) as vault, vault_lock(vault):
        (site.root / "a.md").unlink()
        (site.root / "run.sh").touch()
        assert site.vaults.restore_deleted("lab").written == ("a.md",)
        assert list(site.quarantined()) == ["run.sh"]


def test_a_delegation_on_a_note_is_waited_out(site):
    """A lease is what the NFS server holds for a guest's delegation. Its holder lets go when told to."""
    holder = """
import fcntl, os, signal, sys
files = [os.open(path, os.O_RDONLY) for path in sys.argv[1:]]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
for file in files:
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print(flush=True)
for file in files:
    signal.sigwait([signal.SIGIO])
    os.close(file)
"""
    site.write("a.md", "one")
    site.write("a.md", "two")
    first = site.vaults.log("lab")[1].id
    command = [sys.executable, "-c", holder, site.root / "a.md"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as guest:
        try:
            assert guest.stdout.readline() == b"\n"
            assert site.vaults.restore("lab", at=first).written == ("a.md",)
        finally:
            guest.kill()


def test_junk_in_the_lock_and_the_spool_goes(site):
    (site.root / ".kb/lock").write_text("payload")
    spool = site.root / ".kb/spool"
    (spool / "run.sh").touch()
    (spool / "folder").mkdir()
    os.mkfifo(spool / f"{1:016x}.jsonl")
    (spool / f"{2:016x}.jsonl").write_bytes(b"\x00\xff[[[[\n" * 1000)
    wait_until(lambda: not os.listdir(spool) and not (site.root / ".kb/lock").stat().st_size)
    assert list(site.keeper.usage.records()) == []


def test_a_full_quarantine_drops_its_oldest_items_and_says_so(tmp_path):
    with running_keeper(tmp_path, quarantine_size=420_000) as site:
        for number in range(6):
            site.write(f"{number}.bin", b"x" * (90_000 if number < 5 else 500_000))
            items = site.quarantined()
        assert list(items) == ["2.bin", "3.bin", "4.bin", "5.bin"]
        assert items["5.bin"].truncated
        assert sum(path.stat().st_size for path in (site.state / "quarantine").iterdir()) < 420_000
        assert "The quarantine is full: its 2 oldest items were dropped." in site.status()["warnings"]
        with pytest.raises(UsageError, match="whole plain file"):
            site.vaults.release("lab", items["5.bin"].id)


def test_release_under_another_name_makes_an_ordinary_note(site):
    site.write("CLAUDE.md", "conventions")
    item = site.quarantined()["CLAUDE.md"]
    assert item.owner == "alpha"
    with pytest.raises(UsageError, match="No file can be released"):
        site.vaults.release("lab", item.id, path="_workspace/x.md")
    assert site.vaults.release("lab", item.id, path="skills/conventions.md") is None
    assert site.authors("skills/conventions.md") == [("kbfleet:operator", "proven")]
    assert site.quarantined() == {}


def test_a_released_file_stays_only_while_unchanged_and_off_the_record(site):
    site.write("example.md", RUNS_CODE)
    assert "plugin runs" in site.vaults.release("lab", site.quarantined()["example.md"].id)
    assert (site.quarantined(), site.vaults.log("lab")) == ({}, [])
    assert (site.root / "example.md").read_text() == RUNS_CODE
    site.write("example.md", RUNS_CODE + "more")
    assert list(site.quarantined()) == ["example.md"]


def test_the_trash_holds_only_markdown_and_expires(tmp_path):
    with running_keeper(tmp_path) as site:
        site.write(".trash/20260101T000000Z-ab/fixes/a.md", "text")
        site.write(".trash/20260101T000000Z-ab/run.sh", "text")
        assert list(site.quarantined()) == [".trash/20260101T000000Z-ab/run.sh"]
        assert site.vaults.log("lab") == []
    with running_keeper(tmp_path, {"trash": 0}) as site:
        wait_until(lambda: not os.listdir(site.root / ".trash"))
