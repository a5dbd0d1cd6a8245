"""How a VM tells the keeper of a task: one small file in the spool, rewritten as the task goes on.

The keeper believes only the file's owner, and removes the file once it has recorded the task's end.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StrictBool

from kbwire.records import VersionedRecord

HEARTBEAT_SECONDS = 15.0
SILENCE_SECONDS = 180.0  # after which the keeper, and the VM too, take the task for interrupted
MAX_SUMMARY_CHARACTERS = 4000
WITHHELD = "(Withheld, since it holds"  # opens what stands for a text with a secret
MAX_BYTES = 65_536
UNDER_WAY = ("queued", "running")
OUTCOMES = ("done", "failed", "timed out", "cancelled", "interrupted")
_FILE_NAME = re.compile(r"[0-9a-f]{32}\.task")
_Count = Annotated[int, Field(strict=True, ge=0, lt=2**48)]


@dataclass(frozen=True)
class TaskReport(VersionedRecord):
    id: str
    state: str
    seconds: _Count | None = None  # since its program started
    tokens: _Count = 0
    summary: str = ""
    without_vault: StrictBool = False  # its program could not reach the vault

    def to_bytes(self) -> bytes:
        return json.dumps(self.to_dict()).encode()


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
        report = TaskReport.from_dict(json.loads(data))
    except (ValueError, RecursionError):
        return None
    is_sound = report.state in (*UNDER_WAY, *OUTCOMES) and len(report.summary) <= MAX_SUMMARY_CHARACTERS
    return report if is_sound else None
