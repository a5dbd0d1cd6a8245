"""What operators and scripts do with vaults: history, quarantine, reports and backups."""

from kbfleet.vaults.report import UsageReport
from kbfleet.vaults.results import BackupResult, ImportResult, LeftOut, NoteChange, Version
from kbfleet.vaults.vaults import Vaults
from kbwire.keeper.backup_format import StoredBackup
from kbwire.keeper.messages import (
    Conflict,
    PurgeResult,
    QuarantinedItem,
    TaskEntry,
    UndoResult,
)
from kbwire.tasks.messages import AgentTask

__all__ = [
    "AgentTask",
    "BackupResult",
    "Conflict",
    "ImportResult",
    "LeftOut",
    "NoteChange",
    "PurgeResult",
    "QuarantinedItem",
    "StoredBackup",
    "TaskEntry",
    "UndoResult",
    "UsageReport",
    "Vaults",
    "Version",
]
