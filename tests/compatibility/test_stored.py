"""What a release stored opens whole."""

import json
import os
import tarfile
from dataclasses import asdict
from datetime import UTC, datetime

import pytest

from kbfleet.domain.marks import read_mark
from kbfleet.domain.state_layout import WHOLE, files_of, state_in
from kbfleet.domain.state_migration import parse_copy, with_copies
from tests.compatibility.record import contents, read_settings
from tests.node.keeper.test_sync import FAKE_SSH, Laptop
from tests.support.keeper import running_keeper
from tests.support.vault import ScratchVault


@pytest.fixture
def stored(release, tmp_path):
    with tarfile.open(release / "stored.tar.gz") as tar:
        tar.extractall(tmp_path / "stored", filter="data")
    return tmp_path / "stored"


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.fixture
def site(stored):
    with running_keeper(stored / "node") as running:
        yield running


def as_released(today, released):
    """Today's value, without the keys that came after the release."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: as_released(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list | tuple) and isinstance(released, list) and len(today) == len(released):
        return [as_released(*pair) for pair in zip(today, released, strict=True)]
    return today


def assert_whole(today, released):
    assert as_released(today, released) == released


def test_fleet_files_read_the_same_in_every_encoding_and_indentation(stored, expected):
    files = sorted((stored / "fleet-files").iterdir())
    assert len(files) >= 16
    # These files say nothing of the settings whose defaults the changelog lists as changed.
    del expected["settings"]["backup"]
    for workspace in expected["settings"]["workspaces"].values():
        workspace["egress"] = "none"
        workspace["budget"] = {"tokens_per_day": 20_000_000}
    for file in files:
        assert_whole({file.name: read_settings(file)}, {file.name: expected["settings"]})


def test_the_state_loses_nothing(stored, expected):
    if (stored / "state.json").exists():
        text = (stored / "state.json").read_text()
        files, released = (
            files_of(with_copies(None, {"pve": parse_copy(text, "studio", "pve")})),
            json.loads(text),
        )
    else:
        files, released = expected["state_files"], expected["state"]
    # Two digests served only to guess whether a copy of the fleet file was old. Version 2 drops them.
    kept = {key: value for key, value in released.items() if key not in ("applied_from", "added_at")}
    assert_whole(state_in("1", files, WHOLE, "studio").model_dump(mode="json"), kept)


def test_vms_are_still_ours(expected):
    marks = expected["marks"]
    assert len(marks) == 3
    assert_whole({description: asdict(read_mark(description)) for description in marks}, marks)


def test_a_keeper_starts_on_its_vault_history_quarantine_and_usage(site, expected):
    quarantine = site.vaults.quarantine("lab")
    assert_whole(contents(site) | {"quarantine": list(map(asdict, quarantine))}, expected["workspace"])
    assert site.vaults.read_quarantined("lab", quarantine[0].id) == b"echo refused\n"


def test_an_open_task_can_be_finished(site):
    entry = site.tasks.finish("lab", "first", outcome="done")
    assert (entry.agent, entry.title, entry.added) == ("alpha", "Première tâche", True)


def test_the_history_still_undoes(site):
    since = datetime(2020, 1, 1, tzinfo=UTC)
    site.vaults.revert("lab", agent="beta", since=since)
    site.vaults.restore_deleted("lab", since=since)
    notes = site.notes()
    assert (notes["fixes/nfs.md"], notes["gone.md"]) == (b"# NFS\n\nRestart it.\n", b"Deleted later.\n")


def test_a_backup_is_restored_on_a_bare_host(stored, expected, tmp_path):
    del expected["workspace"]["quarantine"]
    with running_keeper(tmp_path / "bare") as bare:
        bare.vaults.restore_backup("lab", stored / "backup.tar")
        assert_whole(contents(bare), expected["workspace"])
        assert "Première tâche" in (bare.root / "_workspace/task-history.md").read_text()


def test_a_sync_folder_goes_on_from_where_it_was(site, stored, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text(FAKE_SSH)
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    laptop, before = Laptop(stored / "laptop"), site.notes()
    laptop.write("Journal.md", "Corrigé.\n")
    (laptop.root / "Leçons/latin.md").unlink()
    site.write("fixes/nfs.md", "Rewritten.\n")

    laptop.sync()

    del before["Leçons/latin.md"]
    assert site.notes() == before | {"Journal.md": "Corrigé.\n".encode(), "fixes/nfs.md": b"Rewritten.\n"}
    assert laptop.read("fixes/nfs.md") == "Rewritten.\n"


def test_the_server_reads_the_vault(stored):
    vault = ScratchVault(stored / "node")
    try:
        assert (vault.found("café"), vault.found("deux")) == (["Leçons/latin.md"], ["Leçons/été.md"])
    finally:
        vault.library.close()
