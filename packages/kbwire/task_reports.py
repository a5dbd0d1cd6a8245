"""How a VM tells the keeper of a task: one small file in the spool, rewritten as the task goes on.

The keeper believes only the file's owner, and removes the file once it has recorded the task's end.
"""

import hashlib
import json
import re
from typing import NamedTuple

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 15.0
SILENCE_SECONDS = 180.0  # after which the keeper, and the VM too, take the task for interrupted
MAX_SUMMARY_CHARACTERS = 4000
WITHHELD = "(Withheld, since it holds"  # opens what stands for a text with a secret
MAX_BYTES = 65_536
UNDER_WAY = ("queued", "running")
OUTCOMES = ("done", "failed", "timed out", "cancelled", "interrupted")
_FILE_NAME = re.compile(r"[0-9a-f]{32}\.task")


class TaskReport(NamedTuple):
    id: str
    state: str
    seconds: int | None = None  # since its program started
    tokens: int = 0
    summary: str = ""
    without_vault: bool = False  # its program could not reach the vault

    def to_bytes(self) -> bytes:
        return json.dumps({"version": FORMAT_VERSION, **self._asdict()}).encode()


def task_key(task_id: str) -> str:
    """Name a task's folder, unit and report. Its id may hold characters that those cannot."""
    return hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:32]


def report_name(task_id: str) -> str:
    return f"{task_key(task_id)}.task"


def is_report_name(file_name: str) -> bool:
    return _FILE_NAME.fullmatch(file_name) is not None


def parse_report(data: bytes) -> TaskReport | None:
    """Parse and check a report, or return None for junk. It never raises."""
    try:
        said = json.loads(data)
        said = {"without_vault": False, **said}
        report = TaskReport(**{name: said[name] for name in TaskReport._fields})
        numbers = (0 if report.seconds is None else report.seconds, report.tokens)
        is_sound = (
            said["version"] == FORMAT_VERSION
            and report.state in (*UNDER_WAY, *OUTCOMES)
            and all(type(number) is int and 0 <= number < 2**48 for number in numbers)
            and all(type(text) is str for text in (report.id, report.summary))
            and type(report.without_vault) is bool
            and len(report.summary) <= MAX_SUMMARY_CHARACTERS
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return report if is_sound else None
