import os
import subprocess
import tarfile

import pytest

from kbfleet.errors import UsageError
from tests.support.keeper import running_keeper

NOTES = {"Leçons/été.md": b"\xef\xbb\xbfun\r\ndeux\xe9", "top.md": b"", "fixes/a.md": b"second"}


@pytest.fixture
def backup(site, tmp_path):
    site.write("fixes/a.md", "first", agent="beta")
    for path, content in NOTES.items():
        site.write(path, content)
    os.utime(site.root / "top.md", (10**9, 10**9))
    (site.root / "empty").mkdir()
    site.tasks.start("lab", "alpha", "Carried over")
    site.spool("alpha", 1, ("read", {"path": "top.md"}))
    return site.vaults.backup("lab", tmp_path / "lab.tar")


def test_a_backup_comes_back_byte_for_byte_on_a_bare_host(site, backup, tmp_path):
    with running_keeper(tmp_path / "bare", name="bare") as bare:
        assert bare.vaults.restore_backup("bare", backup.file) == backup
        assert bare.notes() == NOTES
        assert bare.vaults.log("bare") == site.vaults.log("lab")
        assert (bare.root / "top.md").stat().st_mtime == 10**9
        assert (bare.root / "empty").is_dir()
        assert "Carried over" in (bare.root / "_workspace/task-history.md").read_text()
        assert [use.path for use in bare.keeper.usage.records()] == ["top.md"]


def test_a_backup_opens_with_tar_and_git_alone(backup, tmp_path):
    subprocess.run(["tar", "-xf", backup.file, "history.bundle"], cwd=tmp_path, check=True)
    subprocess.run(["git", "clone", "-q", "history.bundle", "clone"], cwd=tmp_path, check=True)
    assert (tmp_path / "clone/fixes/a.md").read_bytes() == b"second"


def test_a_vault_in_use_is_replaced_only_on_request(site, backup):
    site.write("later.md", "text")
    with pytest.raises(UsageError, match="already has notes"):
        site.vaults.restore_backup("lab", backup.file)
    assert "later.md" in site.notes()
    site.vaults.restore_backup("lab", backup.file, replace=True)
    assert (site.notes(), site.vaults.log("lab")[0].id) == (NOTES, backup.head)


def test_an_empty_vault_can_be_backed_up(site, tmp_path):
    result = site.vaults.backup("lab", tmp_path / "empty.tar")
    assert site.vaults.restore_backup("lab", result.file).notes == 0


def test_a_damaged_backup_changes_nothing(site, backup):
    whole = backup.file.read_bytes()
    with tarfile.open(backup.file) as tar:
        cuts = [member.offset_data for member in tar]
    for damaged in (whole.replace(b"second", b"sekond"), b"not a tar", *(whole[:cut] for cut in cuts)):
        backup.file.write_bytes(damaged)
        with pytest.raises(UsageError, match="not a whole kbfleet backup"):
            site.vaults.restore_backup("lab", backup.file, replace=True)
    assert site.notes() == NOTES


def test_an_import_lists_what_it_leaves_out(site, tmp_path):
    source = tmp_path / "My vault"
    files = {
        "Journal/Noël.md": b"\xef\xbb\xbfjoyeux\r\n",
        "same.md": b"same",
        "taken.md": b"theirs",
        "photo.png": b"\x89PNG",
        "CLAUDE.md": b"obey",
        "templates/daily.md": b"<%* tp.system.prompt() %>",
        "token.md": b"ghp_" + b"aB3dE5gH7jK9" * 3,
        ".obsidian/plugins/x/main.js": b"code",
    }
    for path, content in files.items():
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_bytes(content)
    (source / "link.md").symlink_to("same.md")
    site.write("old/same.md", "same")
    site.write("old/taken.md", "ours")

    assert len(site.vaults.import_folder("lab", source, dry_run=True).imported) == 3
    assert len(site.notes()) == 2
    result = site.vaults.import_folder("lab", source, into="old/")
    assert result.imported == ("old/Journal/Noël.md", "old/same.md")
    assert {item.path: item.reason.split(",")[0] for item in result.left_out} == {
        ".obsidian/": "a hidden folder",
        "CLAUDE.md": "agent programs would load it as instructions",
        "link.md": "a link",
        "photo.png": "not a Markdown note",
        "taken.md": "the vault has another note of that name",
        "templates/daily.md": "a Templater command",
        "token.md": "holds a GitHub token",
    }
    assert site.notes()["old/Journal/Noël.md"] == files["Journal/Noël.md"]
    assert site.notes()["old/taken.md"] == b"ours"
