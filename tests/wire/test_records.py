"""The records that lie in files: what opens, and what is refused."""

import json
import subprocess
import sys

import pytest

from kbwire.programs import ProgramSettings
from kbwire.tasks.orders import Ending

ENDING = Ending("done", 3, ("é",))


def test_a_record_opens_with_a_later_key_and_not_with_a_later_version():
    settings = ProgramSettings("codex", reminders=("save",))
    assert ProgramSettings.from_dict(json.loads(settings.to_json()) | {"later": 1}) == settings
    with pytest.raises(ValueError, match="has version 2"):
        ProgramSettings.from_dict({"version": 2})


@pytest.mark.parametrize(
    "change",
    [
        {"outcome": "asleep"},
        {"log_bytes": "many"},
        {"notices": ["x" * 1025]},
        {"notices": ["x"] * 11},
        {"read": ["a.md"] * 51},
        {"read": None},
        {"commit": "--output=x"},
        {"without_vault": 1},
        {"version": 2},
    ],
    ids=lambda change: str(change)[:20],
)
def test_an_unsound_ending_is_refused(change):
    assert Ending.from_dict(json.loads(ENDING.to_json())) == ENDING
    with pytest.raises(ValueError, match=r"malformed|version"):
        Ending.from_dict(ENDING.to_dict() | change)


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("kbnode keeper call lab status", "kbnode.keeper.relay"),
        ("kbnode tasks call test list", "kbnode.tasks.relay"),
        ("kbguest program remind", "kbguest.hook"),
        ("kbguest tags", "kbvault.cli.tools"),
    ],
)
def test_the_commands_that_start_often_load_no_pydantic(command, runs, tmp_path):
    done = subprocess.run(
        [sys.executable, "-v", "-m", *command.split()],
        env={name: str(tmp_path) for name in ("HOME", "KB_VAULT", "KB_KEEPER_RUN", "KBFLEET_ROOT")},
        input="",
        capture_output=True,
        text=True,
    )
    assert f"import '{runs}'" in done.stderr
    assert "import 'pydantic" not in done.stderr
