"""A program written against a release keeps working."""

import json
import os

import pytest

from tests.compatibility.interface import REQUIRED, describe


def breaks(released, today):
    for name, parts in released.items():
        if name not in today:
            yield f"{name} is gone"
            continue
        for part in sorted(set(parts) ^ set(today[name])):
            if part in parts and not part.startswith(REQUIRED):
                yield f"{name} has lost {part}"
            elif part not in parts and part.startswith(REQUIRED):
                section = part.removeprefix(REQUIRED).rpartition(".")[0]
                if section in parts or section not in today[name]:  # no released file has a new section
                    yield f"{name} has a new {part}"


def test_everything_released_is_still_offered(release, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("KB_", "KBFLEET_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    released = json.loads((release / "interface.json").read_text())
    assert list(breaks(released, describe(tmp_path, released))) == []


@pytest.mark.parametrize(
    ("today", "found"),
    [
        ({"f": ["a", "b", "c"], "g": ["required x"]}, []),
        ({}, ["f is gone"]),
        ({"f": ["a", "required a"]}, ["f has lost b"]),
        ({"f": ["a", "b", "required a", "required b"]}, ["f has a new required b"]),
    ],
)
def test_only_a_loss_or_a_new_demand_is_a_break(today, found):
    assert list(breaks({"f": ["a", "b", "required a"]}, today)) == found
