"""No undo loses text that a full history had no room for."""

import os

import pytest

from kbfleet.errors import UsageError
from tests.node.keeper.test_last_good_version import RUNS_CODE, SMALL, fill_history
from tests.support.keeper import running_keeper


@pytest.fixture
def full(tmp_path):
    with running_keeper(tmp_path, **SMALL, vault_size=600_000) as site:
        site.write("old.md", "one\n", agent="beta")
        site.start = site.keeper.history.head()
        fill_history(site)
        yield site


def test_a_restore_can_be_undone(full):
    full.write("old.md", "one\ntwo\n")
    full.write("work/été.md", "new\n")
    before, head = full.notes(), full.keeper.history.head()
    assert full.vaults.restore("lab", at=full.start, dry_run=True).saved_as == ""
    assert full.keeper.history.head() == head
    saved_as = full.vaults.restore("lab", at=full.start).saved_as
    assert full.notes() == {"old.md": b"one\n"}
    assert full.authors("old.md")[-1] == ("kbfleet:operator", "proven")
    assert full.vaults.restore("lab", at=saved_as).saved_as == ""
    assert full.notes() == before


def test_only_what_a_restore_replaces_passes_the_cap(full):
    full.write("old.md", "one\ntwo\n")
    full.write("other.md", "new\n")
    assert full.vaults.restore("lab", "old.md", at=full.start).saved_as
    assert full.authors("other.md") == []


def test_a_revert_can_be_undone(full):
    full.keeper.recorder.cap *= 10
    full.write("old.md", "one\na lie\n")
    full.keeper.recorder.cap //= 10
    full.write("old.md", "top\none\na lie\n", agent="beta")
    saved_as = full.vaults.revert("lab", agent="alpha", since="1h").saved_as
    assert full.notes() == {"old.md": b"top\none\n"}
    full.vaults.restore("lab", "old.md", at=saved_as)
    assert full.notes() == {"old.md": b"top\none\na lie\n"}


def test_a_restore_whose_copy_cannot_be_kept_changes_nothing(full):
    full.write("large.md", os.urandom(350_000).hex())
    before = full.notes()
    with pytest.raises(UsageError, match="too full to keep"):
        full.vaults.restore("lab", at=full.start)
    assert full.notes() == before


def test_a_release_replaces_no_text_that_the_history_lacks(full):
    full.write("old.md", "one\ntwo\n")
    full.write("other.txt", "text")
    item = full.quarantined()["other.txt"]
    with pytest.raises(UsageError, match="lost for good"):
        full.vaults.release("lab", item.id, path="old.md", replace=True)
    assert full.notes()["old.md"] == b"one\ntwo\n"
    full.vaults.release("lab", item.id, path="flood.md", replace=True)
    assert full.notes()["flood.md"] == b"text"


def test_a_restore_leaves_a_released_file_which_no_version_holds(site):
    site.write("a.md", "one\n")
    start = site.keeper.history.head()
    site.write("example.md", RUNS_CODE)
    site.vaults.release("lab", site.quarantined()["example.md"].id, path="a.md", replace=True)
    assert [conflict.path for conflict in site.vaults.restore("lab", at=start).conflicts] == ["a.md"]
    assert site.notes() == {"a.md": RUNS_CODE.encode()}
