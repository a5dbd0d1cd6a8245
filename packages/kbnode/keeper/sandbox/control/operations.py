"""From each request to the code that answers it."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kbnode.keeper.sandbox.control.backup import Backups
from kbnode.keeper.sandbox.control.exchange import Exchange
from kbnode.keeper.sandbox.control.history import HistoryOperations
from kbnode.keeper.sandbox.control.purge import Purger
from kbnode.keeper.sandbox.control.quarantine import QuarantineOperations
from kbnode.keeper.sandbox.control.sync import SyncOperations
from kbnode.keeper.sandbox.publish.review import ReviewJob
from kbnode.keeper.sandbox.publish.status import StatusReporter
from kbnode.keeper.sandbox.publish.task_runs import TaskRuns
from kbnode.keeper.sandbox.publish.tasks import TaskLog
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbwire.keeper import messages
from kbwire.requests import WireRequest

_BYTES_IN_MEMORY = 8 * 1024 * 1024


@dataclass
class Operations:
    scratch: Path  # for large replies
    status: StatusReporter
    history: HistoryOperations
    quarantine: QuarantineOperations
    purger: Purger
    backups: Backups
    sync: SyncOperations
    tasks: TaskLog
    task_runs: TaskRuns
    usage: UsageLog
    review: ReviewJob

    def perform(self, request: WireRequest[Any], exchange: Exchange) -> None:
        match request:
            case messages.GetStatus():
                exchange.reply(request, self.status.read())
            case messages.Log():
                exchange.reply(request, self.history.log(request))
            case messages.Diff():
                # The reply comes before the body, so Git must have finished for a failure to be told.
                with self._scratch_file() as file:
                    self.history.diff(request, file)
                    exchange.reply_with_file(file)
            case messages.Restore():
                exchange.reply(request, self.history.restore(request))
            case messages.Revert():
                exchange.reply(request, self.history.revert(request))
            case messages.Prune():
                exchange.reply(request, self.history.prune(request))
            case messages.Purge():
                exchange.reply(request, self.purger.purge(request))
            case messages.ListQuarantine():
                exchange.reply(request, self.quarantine.items())
            case messages.ReadQuarantined():
                item, content = self.quarantine.read(request)
                exchange.reply(request, item)
                exchange.writer.write(content)
            case messages.ReleaseQuarantined():
                exchange.reply(request, self.quarantine.release(request))
            case messages.RecordTask():
                exchange.reply(request, self.tasks.record(request))
            case messages.RecordRun():
                exchange.reply(request, self.task_runs.record(request))
            case messages.FindTask():
                exchange.reply(request, self.task_runs.find(request.id))
            case messages.ListTasks():
                exchange.reply(request, self.task_runs.listing(request.limit))
            case messages.GetUsage():
                exchange.reply(request, self.usage.since(request.since, self._disputed()))
            case messages.GetNotes():
                self.backups.write_notes(exchange.writer, lambda: exchange.reply(request, None))
            case messages.TakeBackup():
                with self._scratch_file() as file:
                    self.backups.write(file)
                    exchange.reply_with_file(file)
            case messages.LoadBackup():
                with self._scratch_file() as file:
                    shutil.copyfileobj(exchange.reader, file)
                    file.seek(0)
                    exchange.reply(request, self.backups.load(file, replace=request.replace))
            case messages.ReportBackup():
                self.backups.note_scheduled(request)
                exchange.reply(request, None)
            case messages.GetHeads():
                exchange.reply(request, self.sync.heads(request))
            case messages.FindAbsentFolders():
                exchange.reply(request, self.sync.absent_folders(request.folders))
            case messages.FindForgotten():
                exchange.reply(request, self.sync.forgotten(request.blobs))
            case messages.FindPastVersions():
                exchange.reply(request, self.sync.past_versions(request.blobs))
            case messages.Rename():
                exchange.reply(request, self.sync.rename(request, exchange.person))
            case messages.Fetch():
                self.sync.fetch(exchange.connection)
            case messages.Submit():
                exchange.reply(request, self.sync.submit(request, exchange.person))
            case _:
                raise NotImplementedError(request.operation)

    def _scratch_file(self) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=str(self.scratch))

    def _disputed(self) -> list[messages.DisputedNote]:
        return [
            messages.DisputedNote(path, one.worked, one.failed, one.outdated, one.objection)
            for path, one in self.review.disputed().items()
        ]
