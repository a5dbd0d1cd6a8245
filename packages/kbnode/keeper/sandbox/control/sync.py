"""The node's side of `kbfleet vault sync`, and of imports.

Notes go out through Git's fetch, so only what the guard accepted can leave. They come in as a list
of changes and not as a push, so nothing unchecked enters the repository.
"""

import re
import socket
import stat
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from kbnode.keeper.sandbox.control.editor import Editing
from kbnode.keeper.sandbox.control.submission import Submission
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.history.commits import (
    PLATFORM,
    Author,
    Commit,
    Evidence,
    History,
    differences,
    keeper_author,
    operator_author,
)
from kbnode.keeper.sandbox.history.live_notes import LiveNotes
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbvault.paths import layout
from kbvault.store import policy
from kbvault.store.files import VaultDir
from kbvault.store.git import blob_id
from kbwire.keeper.messages import GetHeads, Heads, Rename, Submit, Submitted
from kbwire.keeper.workspace import Entrance

_FETCH_SECONDS = 1800
_BLOB = re.compile("[0-9a-f]{40}")


@dataclass
class SyncOperations:
    vault: VaultDir
    history: History
    recorder: Recorder
    guard: Guard
    editing: Editing
    notes: LiveNotes
    entrances: tuple[Entrance, ...]

    def heads(self, request: GetHeads) -> Heads:
        if request.hurry:
            self.guard.catch_up()
        standard = (name for name in self.vault.names() if layout.folder_kind(name) in layout.SKELETON_KINDS)
        return Heads(
            main=self.history.head(),
            platform=self._platform_head(),
            full=self.recorder.full,
            standard_folders=sorted(filter(self._is_folder, standard)),
            entrances=self.entrances,
        )

    def absent_folders(self, folders: Sequence[str]) -> list[str]:
        return [folder for folder in folders if not self._is_folder(folder)]

    def forgotten(self, blobs: Sequence[str]) -> list[str]:
        lines = "".join(f"{blob}\n" for blob in blobs if _BLOB.fullmatch(blob))
        found = self.history.git.run("cat-file", "--batch-check", input=lines.encode()).decode()
        known = {line.split()[0] for line in found.splitlines() if " blob " in line}
        return [blob for blob in blobs if blob not in known]

    def past_versions(self, blobs: dict[str, str]) -> list[str]:
        changes = (change for commit in self.history.log() for change in commit.changes)
        return sorted({path for path, _old, new in changes if new and blobs.get(path) == new})

    def fetch(self, connection: socket.socket) -> None:
        git = self.history.git
        connection.settimeout(None)
        descriptor = connection.fileno()
        command = git.command("upload-pack", "--strict", "--timeout=300", str(git.folder))
        subprocess.run(
            command,
            stdin=descriptor,
            stdout=descriptor,
            env=git.environment,
            timeout=_FETCH_SECONDS,
            check=False,
        )

    def rename(self, request: Rename, person: str | None) -> Submitted:
        with self.editing.as_author(_author(person)) as editor:
            submission = Submission(self.vault, editor)
            refusals = {new: submission.rename(old, new) for old, new in request.new_paths.items()}
        return _submitted(refusals)

    def submit(self, request: Submit, person: str | None) -> Submitted:
        with self.editing.as_author(_author(person)) as editor:
            submission = Submission(self.vault, editor)
            # Deletions come first, since they may free a name.
            changes = sorted(request.changes, key=lambda change: change.content is not None)
            refusals = {path: submission.change(path, base, content) for path, base, content in changes}
        return _submitted(refusals)

    def _platform_head(self) -> str | None:
        """Commit `_workspace/` as it is now, if it has changed since someone last asked."""
        history = self.history
        notes = {
            path: content for path, content, _ in self.notes.read(self.notes.paths(layout.WORKSPACE_FOLDER))
        }
        blobs = {path: blob_id(content) for path, content in notes.items()}
        with history.lock:
            head = history.git.resolve(PLATFORM)
            changes = differences(history.git.tree(head), blobs)
            if not changes or self.recorder.full:
                return head
            contents = {change.new: notes[change.path] for change in changes if change.new}
            commit = Commit(int(time.time()), keeper_author("Publish"), changes)
            history.write([commit], contents, parent=head, branch=PLATFORM)
            self.recorder.wake()
            return history.git.resolve(PLATFORM)

    def _is_folder(self, path: str) -> bool:
        status = None if not path or policy.folder_problem(path) else self.vault.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)


def _author(person: str | None) -> Author:
    return Author(f"person:{person}", Evidence.PROVEN, "Sync") if person else operator_author("Import")


def _submitted(refusals: dict[str, str | None]) -> Submitted:
    return Submitted({path: reason for path, reason in refusals.items() if reason})
