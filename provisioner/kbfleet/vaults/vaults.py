"""The operator's side of each vault. All work is done by the workspace's keeper, in its sandbox."""

import dataclasses
import io
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import IO

from kbfleet.errors import KeeperError, UsageError
from kbfleet.vaults import backup_files
from kbfleet.vaults.importing import sort_folder
from kbfleet.vaults.keeper_client import HostOf, KeeperClient, NoQueue, QueueClient, submit, translated_errors
from kbfleet.vaults.report import UsageReport, build_report
from kbfleet.vaults.results import BackupResult, ImportResult, LeftOut, NoteChange, Version
from kbfleet.vaults.stored_backups import StoredBackups, choose
from kbfleet.vaults.times import Moment, to_epoch, to_point
from kbvault.errors import VaultError
from kbvault.paths.names import normalise
from kbvault.store.policy import STALE
from kbwire.errors import Refused
from kbwire.keeper import backup_format
from kbwire.keeper.backup_format import StoredBackup
from kbwire.keeper.messages import (
    Diff,
    GetNotes,
    GetUsage,
    ListQuarantine,
    ListTasks,
    LoadBackup,
    Log,
    LoggedCommit,
    Prune,
    Purge,
    PurgeResult,
    QuarantinedItem,
    ReadQuarantined,
    ReleaseQuarantined,
    Restore,
    Revert,
    TakeBackup,
    UndoResult,
    Upload,
)
from kbwire.tasks.messages import ExportQueue, ImportQueue, PurgeTasks


class Vaults:
    """A `path` is a note or a folder of the vault; left empty, it means the whole vault."""

    def __init__(self, host_of: HostOf, fleet: Callable[[], str]) -> None:
        self._host_of, self._fleet = host_of, fleet

    def log(
        self,
        workspace: str,
        path: str = "",
        *,
        author: str = "",
        since: Moment | None = None,
        limit: int | None = None,
    ) -> list[Version]:
        """List the versions of a note, a folder or the vault, newest first."""
        request = Log(_inside(path), author, _epoch(since), limit)
        return [_version(commit) for commit in self._keeper(workspace).call(request)]

    def diff(
        self, workspace: str, path: str = "", *, since: Moment | None = None, until: Moment | None = None
    ) -> str:
        """Return a unified diff between two times or version ids. With no `since`, the latest change."""
        text = io.BytesIO()
        announced = self._keeper(workspace).download(Diff(_inside(path), _point(since), _point(until)), text)
        if announced.size != text.tell():
            raise KeeperError("The diff did not arrive whole.", "Try again.")
        return text.getvalue().decode(errors="replace")

    def restore(self, workspace: str, path: str = "", *, at: Moment, dry_run: bool = False) -> UndoResult:
        """Make the notes what they were at a time or version. That is a new version, so it can be undone."""
        return self._keeper(workspace).call(Restore(dry_run, _inside(path), at=to_point(at)))

    def restore_deleted(
        self, workspace: str, path: str = "", *, since: Moment | None = None, dry_run: bool = False
    ) -> UndoResult:
        """Bring back deleted notes and change no other. With no `since`, those of the latest deletion."""
        return self._keeper(workspace).call(Restore(dry_run, _inside(path), since=_epoch(since)))

    def revert(
        self,
        workspace: str,
        *,
        agent: str,
        since: Moment,
        include_unknown: bool = False,
        dry_run: bool = False,
    ) -> UndoResult:
        """Undo one agent's changes, proven or claimed, and keep the others'.

        Its text is followed to other notes and to the trash. `conflicts` names what could not be taken out.
        `complete` is false if there is a conflict, or if changes with no author were kept.
        """
        return self._keeper(workspace).call(Revert(agent, to_epoch(since), include_unknown, dry_run))

    def prune(self, workspace: str, *, before: Moment) -> int:
        """Forget, for good, the versions older than a time. Returns the history's new size in bytes."""
        return self._keeper(workspace).call(Prune(to_epoch(before))).size

    def purge(self, workspace: str, *, text: str = "", path: str = "") -> PurgeResult:
        """Erase, for good, a text or a note from the vault, its trash, history and quarantine."""
        path = _inside(path)
        if bool(text) == bool(path):
            raise UsageError("Give either a text or the path of a note to purge.")
        result = self._keeper(workspace).call(Purge(text, path))
        if text:
            with suppress(NoQueue):
                self._queue(workspace).call(PurgeTasks(workspace, text))
        return result

    def quarantine(self, workspace: str) -> list[QuarantinedItem]:
        """List what the guard has taken out of the vault, oldest first."""
        return self._keeper(workspace).call(ListQuarantine())

    def read_quarantined(self, workspace: str, item_id: str) -> bytes:
        """Read a file's bytes, a link's target, or a folder as a tar archive."""
        content = io.BytesIO()
        self._keeper(workspace).download(ReadQuarantined(item_id), content)
        return content.getvalue()

    def release(self, workspace: str, item_id: str, *, path: str = "", replace: bool = False) -> str | None:
        """Put a quarantined file back. Returns the rule that it still breaks, if any.

        Such a file stays for as long as nobody changes it, and never reaches the history or people.
        """
        return self._keeper(workspace).call(ReleaseQuarantined(item_id, _inside(path), replace)).exempt_from

    def report(self, workspace: str, *, since: Moment = timedelta(days=30)) -> UsageReport:
        """Sum up what was searched for, read and rated, and what needs a person's attention."""
        keeper, start = self._keeper(workspace), to_epoch(since)
        with tempfile.TemporaryFile() as notes:
            keeper.download(GetNotes(), notes)
            notes.seek(0)
            usage, tasks = keeper.call(GetUsage(start)), keeper.call(ListTasks())
            return build_report(workspace, start, usage, self.log(workspace), _members(notes), tasks)

    def backup(
        self, workspace: str, file: Path, *, overwrite: bool = False, gzip: bool = False
    ) -> BackupResult:
        """Write notes, history, tasks and usage to a tar file, which appears only once it is checked.

        A file that exists is refused without `overwrite`. A link is followed, and a pipe is written to.
        A name that ends in `.gz` or `.tgz` implies `gzip`.
        """
        gzip = gzip or Path(file).suffix.lower() in backup_files.GZIP_SUFFIXES
        with backup_files.writing(Path(file), overwrite=overwrite) as output:
            return dataclasses.replace(self.stream_backup(workspace, output, gzip=gzip), file=file)

    def stream_backup(self, workspace: str, output: IO[bytes], *, gzip: bool = False) -> BackupResult:
        """Write a backup to an open file, such as standard output, once it is checked."""
        with tempfile.TemporaryFile() as copy:
            self._keeper(workspace).download(TakeBackup(), copy)
            copy.seek(0)
            try:
                manifest = backup_format.verify(copy)
            except Refused as error:
                raise KeeperError(f"The download was damaged. {error}", "Try again.") from None
            with tempfile.TemporaryFile() as tasks, suppress(NoQueue), translated_errors():
                if self._queue(workspace).download(ExportQueue(workspace), tasks):
                    backup_format.add_queue(copy, manifest, tasks)
            copy.seek(0)
            with backup_files.compressing(output, with_gzip=gzip) as sink:
                shutil.copyfileobj(copy, sink)
            output.flush()
        notes = sum(name.startswith(backup_format.NOTES) for name in manifest["sha256"])
        return BackupResult(backup_files.STANDARD, notes, manifest["head"])

    def restore_backup(
        self, workspace: str, file: Path, *, replace: bool = False, release_tasks: bool = False
    ) -> BackupResult:
        """Load a backup into a workspace that has no notes yet, or with `replace` over what it has.

        It may be gzipped. `-` is standard input.
        Its waiting tasks are held, since they may have run since. `release_tasks` queues them at once.
        """
        with backup_files.reading(Path(file)) as source:
            return self._load(workspace, file, source, replace, release_tasks)

    def backups(self, workspace: str) -> list[StoredBackup]:
        """List the daily backups of a vault, and of earlier vaults of its name, newest first."""
        return self._stored(workspace).listing()

    def restore_stored_backup(self, workspace: str, name: str = "", *, replace: bool = False) -> BackupResult:
        """Load one of `backups`, as `restore_backup` does. With no `name`, the latest.

        On a reinstalled node, that is the latest of the vault that was lost.
        """
        stored = self._stored(workspace)
        backup = choose(workspace, stored.listing(), name)
        with tempfile.TemporaryFile() as copy:
            stored.download(backup, copy)
            result = self._load(workspace, Path(backup.path), copy, replace)
        if backup.origin == "lost vault":
            stored.adopt(backup)
        return result

    def import_folder(
        self, workspace: str, source: Path, *, into: str = "", dry_run: bool = False
    ) -> ImportResult:
        """Copy in the notes of an Obsidian vault. A note that exists with other text is left as it is."""
        into = _inside(into)
        paths: list[str] = []
        left_out: list[LeftOut] = []

        def uploads() -> Iterator[Upload]:
            for item in sort_folder(source, into):
                if isinstance(item, LeftOut):
                    left_out.append(item)
                else:
                    paths.append(item.path)
                    yield item

        refused: dict[str, str] = {}
        if dry_run:
            for _upload in uploads():
                pass
        else:
            refused = submit(self._keeper(workspace).call, uploads())
        for path, reason in refused.items():
            exists = "the vault has another note of that name"
            left_out.append(LeftOut(path.removeprefix(f"{into}/"), exists if reason == STALE else reason))
        imported = sorted(path for path in paths if path not in refused)
        return ImportResult(tuple(imported), tuple(sorted(left_out, key=lambda item: item.path)))

    def _load(
        self, workspace: str, file: Path, source: IO[bytes], replace: bool, release_tasks: bool = False
    ) -> BackupResult:
        source.seek(0)
        try:
            manifest = backup_format.verify(source)
        except Refused as error:
            raise UsageError(f"{file}: {error}", error.hint) from None
        result = self._keeper(workspace).upload(LoadBackup(replace), source)
        left_out, held = [LeftOut(*item) for item in result.left_out.items()], 0
        if backup_format.QUEUE in manifest["sha256"]:
            source.seek(0)
            with tarfile.open(fileobj=source, mode="r:") as tar:
                tasks = tar.extractfile(backup_format.QUEUE)
                assert tasks
                try:
                    held = self._queue(workspace).upload(ImportQueue(workspace, release_tasks), tasks)
                except NoQueue:
                    why = "it holds the tasks' results, and no agent of this workspace has a program"
                    left_out.append(LeftOut(backup_format.QUEUE, why))
        return BackupResult(file, result.notes, result.head, tuple(left_out), held)

    def _queue(self, workspace: str) -> QueueClient:
        return QueueClient(self._host_of(workspace), self._fleet())

    def _stored(self, workspace: str) -> StoredBackups:
        return StoredBackups(self._host_of(workspace), workspace)

    def _keeper(self, workspace: str) -> KeeperClient:
        return KeeperClient(self._host_of(workspace), workspace)


def _inside(path: str) -> str:
    try:
        return normalise(path)
    except VaultError as error:
        raise UsageError(str(error)) from None


def _epoch(moment: Moment | None) -> int | None:
    return None if moment is None else to_epoch(moment)


def _point(point: Moment | None) -> int | str | None:
    return None if point is None else to_point(point)


def _version(commit: LoggedCommit) -> Version:
    changes = tuple(
        NoteChange(path, "deleted" if not new else "changed" if old else "added")
        for path, old, new in commit.changes
    )
    return Version(commit.id, commit.time, commit.name, commit.evidence, commit.action, changes)


def _members(file: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                if content := tar.extractfile(member):
                    yield member.name, content.read()
    except tarfile.TarError:
        raise KeeperError("The notes did not arrive whole.", "Try again.") from None
