"""`.kbsync/` when it is another folder's, an earlier release's, damaged, or in a Git repository."""

import json
import shutil
import subprocess

import pytest

from kbfleet.errors import ConsentError
from tests.node.keeper.test_sync import Laptop
from tests.node.keeper.test_sync_safety import connect, fill, in_step, unasked

NOTES = {"plan.md": "one\n", "old.md": "done with\n", "trips/oslo.md": "cold\n"}


@pytest.fixture
def laptop(site, tmp_path, monkeypatch):
    laptop = connect(site, tmp_path, monkeypatch)
    fill(site, laptop, NOTES)
    return laptop


def copy_of(laptop):
    return Laptop(shutil.copytree(laptop.root, laptop.root.with_name("copy")))


def as_first_released(laptop):
    state = json.loads(laptop.read(".kbsync/state.json"))
    laptop.write(
        ".kbsync/state.json", json.dumps({key: state[key] for key in ("version", "address", "base")})
    )


def bring_state(source, target):
    shutil.copytree(
        source.root / ".kbsync", target.root / ".kbsync", dirs_exist_ok=True, copy_function=replace
    )


def replace(source, target):
    shutil.copy2(source, f"{target}.part")
    shutil.move(f"{target}.part", target)


@pytest.mark.parametrize("is_old_state", [False, True])
@pytest.mark.parametrize("agent_edits", [False, True])
def test_a_state_that_arrives_before_its_notes_undoes_nothing(site, laptop, is_old_state, agent_edits):
    other = copy_of(laptop)
    site.write("fresh.md", "new\n")
    if agent_edits:
        site.write("plan.md", "one\ntwo\n")
        (site.root / "old.md").unlink()
    laptop.sync()
    if is_old_state:
        as_first_released(laptop)
    bring_state(laptop, other)
    before = site.notes()
    assert unasked(other)["sent"] == []
    assert site.notes() == before
    in_step(site, other)
    (other.root / "fresh.md").unlink()
    assert unasked(other)["deleted"] == ["fresh.md"]


@pytest.mark.parametrize("is_old_state", [False, True])
def test_an_edit_of_an_old_text_is_not_sent_over_a_newer_one(site, laptop, is_old_state):
    other = copy_of(laptop)
    other.write("plan.md", "mine\none\n")
    site.write("plan.md", "one\ntwo\n")
    laptop.sync()
    if is_old_state:
        as_first_released(laptop)
    bring_state(laptop, other)
    copy = unasked(other)["conflicts"]["plan.md"]
    assert in_step(site, other) == NOTES | {"plan.md": "one\ntwo\n", copy: "mine\none\n"}


def test_a_renamed_folder_goes_on_as_before(site, laptop):
    moved = Laptop(laptop.root.rename(laptop.root.with_name("Ailleurs")))
    moved.write("plan.md", "one\nmine\n")
    (moved.root / "old.md").unlink()
    assert not unasked(moved)["state_rebuilt"]
    assert in_step(site, moved) == {"plan.md": "one\nmine\n", "trips/oslo.md": "cold\n"}


def test_a_folder_moved_to_another_disk_loses_no_text(site, laptop):
    laptop.write("plan.md", "one\nmine\n")
    laptop.write("new.md", "cold\n")
    moved = copy_of(laptop)
    done = moved.run()
    assert "written for another folder" in " ".join(done.stderr.split())
    notes = in_step(site, moved)
    assert sorted(notes.values()) == sorted([*NOTES.values(), "one\nmine\n", "cold\n"])
    assert not unasked(moved)["state_rebuilt"]


def test_a_copy_sends_no_purged_secret_back(site, laptop):
    laptop.write("plan.md", "one\nhunter2-secret\n")
    laptop.write("old.md", "hunter2-secret\n")
    laptop.sync()
    laptop.write("plan.md", "one\nhunter2-secret, edited\n")
    site.vaults.purge("lab", text="hunter2-secret")
    copy_of(laptop).sync()
    assert not any(b"hunter2" in content for content in site.notes().values())


def test_another_folders_state_shares_no_private_notes_unasked(site, laptop, tmp_path):
    private = Laptop(tmp_path / "private")
    private.write("diary.md", "mine\n")
    bring_state(laptop, private)
    with pytest.raises(ConsentError, match="already holds 1 note"):
        private.run()
    assert site.notes().keys() == NOTES.keys()


def test_an_earlier_releases_state_deletes_nothing_of_an_unmounted_folder(site, laptop):
    as_first_released(laptop)
    shutil.rmtree(laptop.root / "trips")
    (laptop.root / "trips").mkdir()
    for _ in range(2):
        assert list(laptop.sync()["skipped"]) == ["trips/oslo.md"]


def test_an_emptied_state_file_puts_nothing_back(site, laptop):
    site.write("plan.md", "one\ntwo\n")
    (site.root / "old.md").unlink()
    laptop.write(".kbsync/state.json", "")
    assert laptop.sync()["sent"] == []
    assert in_step(site, laptop) == {"plan.md": "one\ntwo\n", "trips/oslo.md": "cold\n"}


def test_git_takes_nothing_of_the_state(laptop):
    subprocess.run(["git", "init", "-q"], cwd=laptop.root, check=True)
    staged = subprocess.check_output(["git", "add", "-An"], cwd=laptop.root, text=True)
    assert "plan.md" in staged and ".kbsync" not in staged


def test_a_damaged_cache_is_fetched_afresh(site, laptop):
    cache = laptop.root / ".kbsync/git"
    damages = [("objects/**/*", ""), ("refs/heads/*", ""), ("refs/heads/main", "<<<<<<<"), ("config", "[")]
    for number, (pattern, text) in enumerate([*damages, ("HEAD", ""), ("shallow", "x\n")]):
        for file in filter(lambda path: path.is_file(), list(cache.glob(pattern))):
            file.unlink()
            file.write_text(text)
        site.write("plan.md", f"version {number}\n")
        assert laptop.sync()["skipped"] == {}, pattern
        assert in_step(site, laptop)["plan.md"] == f"version {number}\n"


def test_one_lost_blob_and_a_stale_lock_are_mended(site, laptop):
    cache, blob = laptop.root / ".kbsync/git", site.keeper.history.notes()["plan.md"]
    (cache / "objects" / blob[:2] / blob[2:]).unlink()
    (laptop.root / "plan.md").unlink()
    assert laptop.run("--restore-deleted").exit_code == 0
    assert in_step(site, laptop) == NOTES
    (cache / "shallow.lock").touch()
    site.write("new.md", "new\n")
    assert "new.md" in laptop.sync()["received"]
