"""Taking a vault's notes and history off the host, and bringing them back."""

import hashlib
import json
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from kbvault.api.keeper import backup_format
from kbvault.errors import NotANote
from kbvault.keeper.errors import OperationFailed, Refused
from kbvault.keeper.sandbox.history.commits import MAIN, operator_author
from kbvault.keeper.sandbox.publish.tasks import TaskRecord
from kbvault.keeper.sandbox.publish.usage import UsageRecord
from kbvault.keeper.sandbox.service import Keeper
from kbvault.paths import layout, names
from kbvault.store import policy, state_files


def live_notes(keeper: Keeper, top: str = "") -> list[str]:
    """The paths of the notes now in the vault. The platform's are included only when `top` names them."""
    entries = keeper.vault.walk(top, lambda folder: bool(top) or _is_ordinary(folder))
    return sorted(
        path
        for path, status in entries
        if stat.S_ISREG(status.st_mode) and names.is_note_path(path) and not names.is_instruction_file(path)
    )


def read_notes(keeper: Keeper, paths: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """Those that still exist and that the guard would accept."""
    for path, content, _status in _read(keeper, paths):
        yield path, content


def write_notes(keeper: Keeper, output: IO[bytes]) -> None:
    paths = live_notes(keeper) + live_notes(keeper, layout.WORKSPACE_FOLDER)
    with tarfile.open(fileobj=output, mode="w|") as tar:
        for path, content, status in _read(keeper, paths):
            backup_format.add_member(tar, path, content, status.st_mtime)


def write_backup(keeper: Keeper, output: IO[bytes]) -> None:
    keeper.catch_up()
    digests = {}
    with tarfile.open(fileobj=output, mode="w:") as tar:
        for path, content, status in _read(keeper, live_notes(keeper)):
            digests[backup_format.NOTES + path] = backup_format.add_member(
                tar, backup_format.NOTES + path, content, status.st_mtime
            )
        with keeper.history.lock, tempfile.TemporaryDirectory(dir=keeper.workspace.state) as scratch:
            if head := keeper.history.head():
                bundle = Path(scratch, backup_format.HISTORY)
                keeper.history.git.run("bundle", "create", "--quiet", str(bundle), "HEAD", MAIN)
                with bundle.open("rb") as file:
                    digests[backup_format.HISTORY] = backup_format.add_member(
                        tar, backup_format.HISTORY, file
                    )
        logs: dict[str, Iterable[TaskRecord | UsageRecord]] = {
            backup_format.TASKS: keeper.tasks.entries(),
            backup_format.USAGE: list(keeper.usage.records()),
        }
        for name, records in logs.items():
            digests[name] = backup_format.add_member(
                tar, name, state_files.as_lines(r._asdict() for r in records)
            )
        folders = [
            path
            for path, status in keeper.vault.walk("", _is_ordinary)
            if stat.S_ISDIR(status.st_mode) and _is_ordinary(path)
        ]
        backup_format.add_manifest(
            tar, digests, workspace=keeper.workspace.name, head=head, folders=sorted(folders)
        )


def load_backup(keeper: Keeper, file: IO[bytes], *, replace: bool) -> dict[str, Any]:
    manifest = backup_format.verify(file)
    file.seek(0)
    with (
        tarfile.open(fileobj=file, mode="r:") as tar,
        keeper.editing(operator_author("Restore"), insist=True) as editor,
    ):
        members = {member.name: member for member in tar}
        notes = {
            name.removeprefix(backup_format.NOTES): name
            for name in members
            if name.startswith(backup_format.NOTES)
        }
        present = live_notes(keeper)
        if not replace and (present or keeper.history.head()):
            raise Refused(
                f"The vault of {keeper.workspace.name} already has notes or a history.",
                "Restore into a new workspace, or pass --replace to lose what it has.",
            )

        def content_of(name: str) -> IO[bytes]:
            content = tar.extractfile(members[name])
            assert content
            return content

        left_out = {}
        # With the guard held back, the restored notes match the restored history and add no commit.
        with keeper.guard.lock:
            _load_history(
                keeper, content_of(backup_format.HISTORY) if manifest["head"] else None, manifest["head"]
            )
            for path in set(present) - notes.keys():
                editor.put(path, None)
            for folder in filter(_is_ordinary, manifest["folders"]):
                keeper.vault.make_folder(folder)
            for path, name in notes.items():
                content = content_of(name).read()
                # Text that its history accepted is not judged by this release's stricter rules.
                is_accepted = keeper.tracked.is_checked(path, content)
                if problem := policy.note_problem(path, None if is_accepted else content):
                    left_out[path] = problem
                    continue
                editor.put(path, content)
                _set_time(keeper, path, members[name].mtime)
                if hashlib.sha256(editor.read(path) or b"").hexdigest() != manifest["sha256"][name]:
                    raise OperationFailed(
                        f"{path} did not read back as it was written.", "Retry with --replace."
                    )
        tasks = [TaskRecord(**record) for record in _records(content_of(backup_format.TASKS))]
        keeper.tasks.rewrite(lambda current: list(dict.fromkeys(tasks + current)))
        keeper.tasks.publish()
        keeper.usage.rewrite(
            lambda _current: [UsageRecord(**record) for record in _records(content_of(backup_format.USAGE))]
        )
    return {"notes": len(notes) - len(left_out), "head": manifest["head"], "left_out": left_out}


def _load_history(keeper: Keeper, bundle: IO[bytes] | None, head: str | None) -> None:
    git = keeper.history.git
    keeper.recorder.flush()
    with keeper.history.lock, tempfile.NamedTemporaryFile(dir=keeper.workspace.state) as copy:
        if bundle is None:
            git.run("update-ref", "-d", MAIN)
        else:
            shutil.copyfileobj(bundle, copy)
            copy.flush()
            git.run("fetch", "--quiet", "--no-write-fetch-head", copy.name, f"+{MAIN}:{MAIN}")
        if keeper.history.head() != head:
            raise OperationFailed(
                "The restored history does not end where the backup says.", "Use another copy."
            )
        keeper.history.compact()
    keeper.tracked.reload()
    keeper.recorder.keep_under_cap(even_if_unchanged=True)
    keeper.pending.want_sweep()


def _records(file: IO[bytes]) -> Iterator[dict[str, Any]]:
    for line in file:
        record = json.loads(line)
        del record["version"]
        yield record


def _set_time(keeper: Keeper, path: str, mtime: float) -> None:
    """A note's age shows in searches, so it survives the move."""
    with open(keeper.vault.open(path), "rb") as file:
        os.utime(file.fileno(), (mtime, mtime))


def _is_ordinary(folder: str) -> bool:
    return not policy.is_trash(folder) and policy.folder_problem(folder) is None


def _read(keeper: Keeper, paths: Iterable[str]) -> Iterator[tuple[str, bytes, os.stat_result]]:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, NotANote):
            content, status = keeper.vault.read(path)
            if keeper.tracked.is_checked(path, content) or not policy.content_problem(content):
                yield path, content, status
