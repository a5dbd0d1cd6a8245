"""What operators and scripts do with vaults: history, quarantine, tasks, reports and backups."""

from kbfleet.vaults.report import UsageReport
from kbfleet.vaults.results import (
    BackupResult,
    Conflict,
    ImportResult,
    LeftOut,
    NoteChange,
    Outcome,
    PurgeResult,
    QuarantinedItem,
    TaskEntry,
    Version,
)
from kbfleet.vaults.tasks import Tasks
from kbfleet.vaults.vaults import Vaults

# The names under which these were released.
Change, Report = NoteChange, UsageReport

__all__ = [
    "BackupResult",
    "Change",
    "Conflict",
    "ImportResult",
    "LeftOut",
    "Outcome",
    "PurgeResult",
    "QuarantinedItem",
    "Report",
    "TaskEntry",
    "Tasks",
    "Vaults",
    "Version",
]
