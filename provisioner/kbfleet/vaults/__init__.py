"""What operators and scripts do with vaults: history, quarantine, tasks, reports and backups."""

from kbfleet.vaults.report import Report
from kbfleet.vaults.results import (
    BackupResult,
    Change,
    Conflict,
    ImportResult,
    LeftOut,
    Outcome,
    PurgeResult,
    QuarantinedItem,
    TaskEntry,
    Version,
)
from kbfleet.vaults.tasks import Tasks
from kbfleet.vaults.vaults import Vaults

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
