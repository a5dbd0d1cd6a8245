"""Taking a vault's notes and history off the node, and bringing them back."""

import hashlib
import json
import os
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from kbnode.keeper.sandbox.control.editor import Editing
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.history.commits import MAIN, History, operator_author
from kbnode.keeper.sandbox.history.live_notes import LiveNotes, is_ordinary_folder
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.publish.ratings import RatingsJob
from kbnode.keeper.sandbox.publish.tasks import TaskLog, TaskRecord
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed
from kbvault.paths import layout
from kbvault.store import policy, raters, state_files
from kbvault.store.files import VaultDir
from kbvault.store.git import blob_id
from kbwire.errors import Refused
from kbwire.keeper import backup_format
from kbwire.keeper.messages import LoadedBackup, ReportBackup, UsageRecord


@dataclass
class Backups:
    workspace: Workspace
    vault: VaultDir
    history: History
    recorder: Recorder
    guard: Guard
    editing: Editing
    usage: UsageLog
    tasks: TaskLog
    notes: LiveNotes
    ratings: RatingsJob

    def write_notes(self, output: IO[bytes], announce: Callable[[], None]) -> None:
        """Stream all notes as a tar archive. `announce` is called once the guard has caught up."""
        self.guard.catch_up()
        announce()
        paths = self.notes.paths() + self.notes.paths(layout.WORKSPACE_FOLDER)
        with tarfile.open(fileobj=output, mode="w|") as tar:
            for path, content, status in self.notes.read(paths):
                backup_format.add_member(tar, path, content, status.st_mtime)

    def write(self, output: IO[bytes]) -> None:
        self.guard.catch_up()
        digests: dict[str, str] = {}

        def add(name: str, content: bytes | IO[bytes], mtime: float = 0) -> None:
            digests[name] = backup_format.add_member(tar, name, content, mtime)

        with tarfile.open(fileobj=output, mode="w:") as tar:
            for path, content, status in self.notes.read(self.notes.paths()):
                add(backup_format.NOTES + path, content, status.st_mtime)
            if verdicts := self.ratings.verdicts():
                add(backup_format.RATERS, raters.encode(verdicts))
            with self.history.lock, tempfile.TemporaryDirectory(dir=self.workspace.state) as scratch:
                if head := self.history.head():
                    bundle = Path(scratch, backup_format.HISTORY)
                    self.history.git.run("bundle", "create", "--quiet", str(bundle), "HEAD", MAIN)
                    with bundle.open("rb") as file:
                        add(backup_format.HISTORY, file)
            add(backup_format.TASKS, state_files.as_lines(task._asdict() for task in self.tasks.entries()))
            add(backup_format.USAGE, state_files.as_lines(use._asdict() for use in self.usage.records()))
            backup_format.add_manifest(
                tar, digests, workspace=self.workspace.name, head=head, folders=self.notes.folders()
            )

    def load(self, file: IO[bytes], *, replace: bool) -> LoadedBackup:
        manifest = backup_format.verify(file)
        file.seek(0)
        with (
            tarfile.open(fileobj=file, mode="r:") as tar,
            self.editing.as_author(operator_author("Restore"), insist=True) as editor,
        ):
            members = {member.name: member for member in tar}
            notes = {
                name.removeprefix(backup_format.NOTES): name
                for name in members
                if name.startswith(backup_format.NOTES)
            }
            present = self.notes.paths()
            if not replace and (present or self.history.head()):
                raise Refused(
                    f"The vault of {self.workspace.name} already has notes or a history.",
                    "Restore into a new workspace, or pass --replace to lose what it has.",
                )

            def content_of(name: str) -> IO[bytes]:
                content = tar.extractfile(members[name])
                assert content
                return content

            left_out, verdicts = {}, None
            if backup_format.RATERS in members:
                verdicts = raters.decode(content_of(backup_format.RATERS).read())
            # With the guard held back, the restored notes match the restored history and add no commit.
            with self.ratings.starting_over(verdicts), self.guard.rewriting_history():
                self._load_history(
                    content_of(backup_format.HISTORY) if manifest["head"] else None, manifest["head"]
                )
                accepted = self.history.notes()
                for path in set(present) - notes.keys():
                    editor.put(path, None)
                for folder in filter(is_ordinary_folder, manifest["folders"]):
                    self.vault.make_folder(folder)
                for path, name in notes.items():
                    content = content_of(name).read()
                    # Text that its history accepted is not judged by this release's stricter rules.
                    is_accepted = accepted.get(path) == blob_id(content)
                    if problem := policy.note_problem(path, None if is_accepted else content):
                        left_out[path] = problem
                        continue
                    editor.put(path, content)
                    self._set_time(path, members[name].mtime)
                    if hashlib.sha256(editor.read(path) or b"").hexdigest() != manifest["sha256"][name]:
                        raise OperationFailed(
                            f"{path} did not read back as it was written.", "Retry with --replace."
                        )
            tasks = [TaskRecord.from_dict(record) for record in _records(content_of(backup_format.TASKS))]
            running = self.tasks.unfinished()
            self.tasks.rewrite(lambda current: list(dict.fromkeys(tasks + current)))
            self.tasks.interrupt(start for start in self.tasks.unfinished() if start not in running)
            self.tasks.publish()
            uses = [UsageRecord(**record) for record in _records(content_of(backup_format.USAGE))]
            self.usage.rewrite(lambda _current: uses)
        return LoadedBackup(len(notes) - len(left_out), manifest["head"], left_out)

    def note_scheduled(self, request: ReportBackup) -> None:
        """Record how a scheduled backup went. A failure leaves what is known of the last good one."""
        path, now = self.workspace.state / "backup.json", int(time.time())
        if request.error:
            state_files.save(path, state_files.load(path) | {"time": now, "error": request.error})
        else:
            state_files.save(path, {**vars(request), "time": now, "succeeded": now})

    def _load_history(self, bundle: IO[bytes] | None, head: str | None) -> None:
        git = self.history.git
        self.recorder.flush()
        with self.history.lock, tempfile.NamedTemporaryFile(dir=self.workspace.state) as copy:
            if bundle is None:
                git.run("update-ref", "-d", MAIN)
            else:
                shutil.copyfileobj(bundle, copy)
                copy.flush()
                git.run("fetch", "--quiet", "--no-write-fetch-head", copy.name, f"+{MAIN}:{MAIN}")
            if self.history.head() != head:
                raise OperationFailed(
                    "The restored history does not end where the backup says.", "Use another copy."
                )
            self.history.compact()

    def _set_time(self, path: str, mtime: float) -> None:
        """A note's age shows in searches, so it survives the move."""
        with open(self.vault.open(path), "rb") as file:
            os.utime(file.fileno(), (mtime, mtime))


def _records(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    for line in file:
        record = json.loads(line)
        del record["version"]
        yield record
