"""The records that lie in files: what opens, and what is refused."""

import json
import subprocess
import sys

import pytest

from kbwire.programs import ProgramSettings
from kbwire.task_reports import TaskReport, parse_report

REPORT = TaskReport("a", "done", 3, 7, "\udcff é")


def test_a_record_opens_with_a_later_key_and_not_with_a_later_version():
    settings = ProgramSettings("codex", reminders=("save",))
    assert ProgramSettings.from_dict(json.loads(settings.to_json()) | {"later": 1}) == settings
    with pytest.raises(ValueError, match="has version 2"):
        ProgramSettings.from_dict({"version": 2})


@pytest.mark.parametrize(
    "change",
    [
        {"state": "asleep"},
        {"tokens": -1},
        {"tokens": True},
        {"tokens": "7"},
        {"seconds": 2**48},
        {"summary": "x" * 4001},
        {"summary": None},
        {"without_vault": 1},
        {"version": 2},
    ],
    ids=lambda change: str(change)[:20],
)
def test_an_unsound_report_is_junk(change):
    assert parse_report(REPORT.to_bytes()) == REPORT
    assert parse_report(json.dumps(REPORT.to_dict() | change).encode()) is None


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("kbnode keeper call lab status", "kbnode.keeper.relay"),
        ("kbguest program remind", "kbguest.hook"),
        ("kbguest tags", "kbvault.cli.tools"),
    ],
)
def test_the_commands_that_start_often_load_no_pydantic(command, runs, tmp_path):
    done = subprocess.run(
        [sys.executable, "-v", "-m", *command.split()],
        env={name: str(tmp_path) for name in ("HOME", "KB_VAULT", "KB_KEEPER_RUN")},
        input="",
        capture_output=True,
        text=True,
    )
    assert f"import '{runs}'" in done.stderr
    assert "import 'pydantic" not in done.stderr
