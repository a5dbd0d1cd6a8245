"""However sessions, upkeep, syncs and reverts interleave, only a writer who saw a line can remove it.

`KBFLEET_MODEL_SEEDS=500` runs that many seeds, and `KBFLEET_MODEL_SEEDS=17-17` runs one again.
"""

import os
from collections import Counter

import pytest

from tests.support.model import running_model

FIRST, _, LAST = os.environ.get("KBFLEET_MODEL_SEEDS", "3").rpartition("-")
SEEDS = range(int(FIRST or 1), int(LAST) + 1)
STEPS = 100
MUST_HAPPEN = {
    *((mode, "done") for mode in ("append", "edit", "replace", "properties", "move_note")),
    *((mode, "declined") for mode in ("replace", "properties", "delete_note")),
    ("best fix", "shown"),
    ("sync", "reconciled"),
    ("upkeep", "changed"),
    ("revert", "changed"),
}


@pytest.mark.timeout(600 * len(SEEDS))
def test_no_acknowledged_line_is_lost(tmp_path):
    counts = Counter()
    for seed in SEEDS:
        with running_model(tmp_path / str(seed), seed) as model:
            model.run(STEPS)
        counts += model.counts
    assert len(SEEDS) < 3 or counts.keys() >= MUST_HAPPEN
