"""A sync deletes a note from the vault only when the person deleted it."""

import errno
import os
import shutil

import pytest

from kbfleet.errors import KbfleetError
from kbfleet.vaults.sync import LocalFolder, Remote, sync
from tests.node.keeper.test_sync_safety import connect, fill, in_step

NOTES = {"trips/oslo.md": "cold\n", "trips/2024/été.md": "warm\n", "recipe.md": "salt\n", "plan.md": "go\n"}
TRIPS = {"trips/oslo.md", "trips/2024/été.md"}


@pytest.fixture
def laptop(site, tmp_path, monkeypatch):
    laptop = connect(site, tmp_path, monkeypatch)
    fill(site, laptop, NOTES)
    return laptop


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def test_what_is_out_of_sight_stays_in_the_vault_and_resumes(site, laptop, tmp_path):
    away, before = tmp_path / "away", site.notes()
    cases = [
        ("trips", "trips", lambda path: path.symlink_to(away)),
        ("trips", "trips", lambda path: path.symlink_to("/unplugged")),
        ("trips", "trips", lambda path: path.mkdir()),
        ("trips", "trips", lambda path: path.write_bytes(b"an alias")),
        ("trips", ".trips.icloud", lambda path: path.touch()),
        ("trips", ".trips", lambda path: shutil.copytree(away, path)),
        ("recipe.md", "recipe.md", lambda path: path.symlink_to(away)),
        ("recipe.md", ".recipe.md.icloud", lambda path: path.write_bytes(b"bplist00")),
        ("recipe.md", "Recipe.md.nextcloud", lambda path: path.write_bytes(b" ")),
    ]
    for name, stand_in, make in cases:
        (laptop.root / name).rename(away)
        make(laptop.root / stand_in)
        assert set(laptop.sync()["skipped"]) == (TRIPS if name == "trips" else {name}), stand_in
        assert site.notes() == before
        remove(laptop.root / stand_in)
        away.rename(laptop.root / name)
    laptop.write("trips/oslo.md", "colder\n")
    assert laptop.sync()["sent"] == ["trips/oslo.md"]


def test_nothing_is_written_to_a_bare_mount_point_and_removing_it_deletes(site, laptop, tmp_path):
    (laptop.root / "trips").rename(tmp_path / "disk")
    (laptop.root / "trips").mkdir()
    site.write("trips/rome.md", "new\n")
    (site.root / "plan.md").rename(site.root / "trips/plan.md")
    for _ in range(2):
        assert set(laptop.sync()["skipped"]) == {*TRIPS, "trips/rome.md", "trips/plan.md", "plan.md"}
    (laptop.root / "trips").rmdir()
    assert set(laptop.sync()["deleted"]) == TRIPS
    assert set(in_step(site, laptop)) == {"recipe.md", "trips/rome.md", "trips/plan.md"}


def test_a_note_that_went_into_a_linked_folder_stays(site, laptop, tmp_path):
    (tmp_path / "nas").mkdir()
    (laptop.root / "archive").symlink_to(tmp_path / "nas")
    (laptop.root / "plan.md").rename(laptop.root / "archive/plan.md")
    assert "archive/plan.md" in laptop.sync()["skipped"]["plan.md"]
    assert "plan.md" in site.notes()


@pytest.mark.parametrize(("call", "code"), [("open", errno.EACCES), ("stat", errno.ENOTCONN)])
def test_a_folder_that_cannot_be_read_hides_no_other_note(site, laptop, monkeypatch, call, code):
    real = getattr(os, call)

    def failing(path, *arguments, **options):
        if path == "trips":
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    laptop.write("new.md", "new\n")
    with monkeypatch.context() as patch:
        patch.setattr(os, call, failing)
        result = laptop.sync()
    assert (set(result["skipped"]), result["sent"]) == (TRIPS, ["new.md"])


def test_real_deletions_and_renames_still_go(site, laptop):
    (laptop.root / "trips/2024/été.md").unlink()
    (laptop.root / "recipe.md").unlink()
    laptop.write(".recipe.md.swp", "an editor's")
    assert set(laptop.sync()["deleted"]) == {"trips/2024/été.md", "recipe.md"}
    (laptop.root / "trips").rename(laptop.root / "voyages")
    (laptop.root / "trips").mkdir()
    assert laptop.sync()["skipped"] == {}
    assert set(in_step(site, laptop)) == {"plan.md", "voyages/oslo.md"}


def test_a_folder_that_goes_away_under_a_watch_deletes_nothing(site, laptop):
    with LocalFolder(laptop.root) as folder:
        remote = Remote(folder.address, folder.state)
        shutil.rmtree(laptop.root)
        with pytest.raises(KbfleetError, match="moved, removed or unmounted"):
            sync(folder, remote, delete_many=True)
    assert site.notes().keys() == NOTES.keys()
