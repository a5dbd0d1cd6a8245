"""The keeper notices a mass deletion, and counts what it has lately quarantined."""

import shutil

import pytest

from kbnode.keeper.sandbox.publish.deletions import DeletionWatch
from tests.support.keeper import running_keeper, wait_until


@pytest.mark.parametrize(
    ("before", "after", "missing"), [(4, 1, 3), (4, 2, 0), (50, 40, 10), (50, 41, 0), (1000, 950, 0)]
)
def test_a_deletion_is_a_mass_one_by_its_count_and_its_share(before, after, missing):
    watch = DeletionWatch(before, 0)
    assert [watch.missing(after, now) for now in (60, 80_000, 90_000)] == [missing, missing, 0]


def test_a_wipe_is_reported_across_a_restart_until_it_is_restored(tmp_path):
    with running_keeper(tmp_path) as site:
        for number in range(12):
            site.write(f"memories/{number}.md", "text")
        wait_until(lambda: len(site.vaults.log("lab", "memories/11.md")) == 1)
        version = site.vaults.log("lab")[0].id
        assert (site.status()["deletions"]["missing"], site.status()["quarantine"]["new"]) == (0, 0)
        shutil.rmtree(site.root / "memories")
        site.put("run.sh", "reboot")
        wait_until(
            lambda: (site.status()["deletions"]["missing"], site.status()["quarantine"]["new"]) == (12, 1)
        )
    with running_keeper(tmp_path) as site:
        assert site.status()["deletions"]["missing"] == 12
        site.vaults.restore("lab", at=version)
        wait_until(lambda: site.status()["deletions"]["missing"] == 0)
