"""One sync: compare each note with the version that both sides last agreed on, and lose no text."""

import enum
import time
from dataclasses import dataclass, field

from kbfleet.text import printable
from kbfleet.vaults.link import KeeperError, Upload, submit
from kbfleet.vaults.sync.folder import LocalFolder
from kbfleet.vaults.sync.remote import Remote
from kbvault import layout, names
from kbvault.errors import NotANote, VaultError
from kbvault.files import join, split
from kbvault.keeper import rules
from kbvault.keeper.git import blob_id
from kbvault.keeper.merge import merge

# A pass that sends something is followed by another, which sees how the vault took it.
_MOST_PASSES = 4


class Action(enum.Enum):
    AGREE = enum.auto()
    SEND = enum.auto()
    RECEIVE = enum.auto()
    RECONCILE = enum.auto()


@dataclass
class SyncResult:
    received: list[str] = field(default_factory=list)
    sent: list[str] = field(default_factory=list)
    trashed: list[str] = field(default_factory=list)  # deleted in the vault, so moved to the local .trash/
    merged: list[str] = field(default_factory=list)
    conflicts: dict[str, str] = field(default_factory=dict)  # each note, and the copy that has your side
    skipped: dict[str, str] = field(default_factory=dict)  # each note that is not in step, and why
    attachments: int = 0


def decide(base: str | None, local: str | None, remote: str | None) -> Action:
    """The three are blob ids, None for no note. An edit wins over a deletion."""
    if local == remote:
        return Action.AGREE
    if local == base:
        return Action.RECEIVE
    if remote in (base, None):
        return Action.SEND
    return Action.RECEIVE if local is None else Action.RECONCILE


def sync(folder: LocalFolder, remote: Remote, *, hurry: bool = True) -> SyncResult:
    """Without `hurry`, the agents' changes of the last few seconds are left for the next sync."""
    result = SyncResult()
    try:
        for _ in range(_MOST_PASSES):
            if not _Pass(folder, remote, remote.notes(hurry=hurry), result).run():
                break
    except VaultError as error:
        raise KeeperError(printable(str(error)), getattr(error, "hint", "")) from None
    return result


class _Pass:
    def __init__(
        self, folder: LocalFolder, remote: Remote, theirs: dict[str, str], result: SyncResult
    ) -> None:
        self._folder = folder
        self._remote = remote
        self._result = result
        self._theirs = theirs
        scan = folder.scan()
        self._ours = scan.notes
        self._unreadable = scan.unreadable
        self._uploads: dict[str, Upload] = {}
        result.skipped, result.attachments = dict(scan.unreadable), scan.attachments

    def run(self) -> bool:
        """True if another pass is needed."""
        base = self._folder.base
        paths = (base.keys() | self._ours.keys() | self._theirs.keys()) - self._unreadable.keys()
        # Deletions come first, since they may free a name.
        ordered = sorted(paths, key=lambda path: (path in self._theirs, path))
        actions = {path: self._action(path) for path in ordered}
        needed = [path for path, action in actions.items() if action in (Action.RECEIVE, Action.RECONCILE)]
        contents = self._remote.git.blobs(self._theirs[path] for path in needed if path in self._theirs)
        before = dict(base)
        try:
            for path, action in actions.items():
                is_needed = action in (Action.RECEIVE, Action.RECONCILE) and path in self._theirs
                self._step(path, action, next(contents) if is_needed else None)
            return self._send()
        finally:
            contents.close()
            if base != before or not base:
                self._folder.save()

    def _action(self, path: str) -> Action:
        ours, theirs = self._ours.get(path), self._theirs.get(path)
        if ours != theirs and names.is_platform_path(path) and theirs:
            return Action.RECEIVE
        return decide(self._folder.base.get(path), ours, theirs)

    def _step(self, path: str, action: Action, theirs: bytes | None) -> None:
        try:
            if action is Action.AGREE:
                self._agree(path, self._theirs.get(path))
            elif action is Action.SEND:
                self._queue(path, self._folder.read(path) if path in self._ours else None)
            elif problem := self._incoming_problem(path, theirs):
                self._result.skipped[path] = problem
            elif action is Action.RECEIVE:
                self._receive(path, theirs)
            elif theirs is not None:
                self._reconcile(path, theirs)
        except (OSError, NotANote) as error:
            self._result.skipped[path] = getattr(error, "strerror", None) or str(error)

    def _incoming_problem(self, path: str, content: bytes | None) -> str | None:
        """The keeper has checked already. This holds even if its rules are older than ours."""
        if content is None:
            return "it did not arrive" if path in self._theirs else None
        if path.startswith(layout.WORKSPACE_FOLDER + "/") and names.is_note_path(path):
            return rules.content_problem(content)
        return rules.note_problem(path, content)

    def _receive(self, path: str, content: bytes | None) -> None:
        ours = self._ours.get(path)
        if ours and (content is None or ours != self._folder.base.get(path)):
            self._folder.trash(path, ours)
            self._result.trashed.append(path)
            ours = None
        if content is not None:
            self._folder.write(path, content, replacing=ours)
            self._result.received.append(path)
        self._agree(path, self._theirs.get(path))

    def _reconcile(self, path: str, theirs: bytes) -> None:
        ours = self._folder.read(path)
        base = self._remote.git.blob(self._folder.base[path]) if path in self._folder.base else None
        merged = None if base is None else merge(base, ours, theirs)
        if merged is not None and not rules.content_problem(merged):
            self._folder.write(path, merged, replacing=blob_id(ours))
            self._result.merged.append(path)
            self._queue(path, merged)
        else:
            copy = _conflict_name(path, ours)
            self._folder.write(copy, ours, replacing=None)
            self._folder.write(path, theirs, replacing=blob_id(ours))
            self._result.conflicts[path] = copy
            self._queue(copy, ours)
        self._agree(path, self._theirs[path])

    def _queue(self, path: str, content: bytes | None) -> None:
        if problem := rules.note_problem(path, content):
            self._result.skipped[path] = problem
        else:
            self._uploads[path] = Upload(path, self._theirs.get(path), content)

    def _send(self) -> bool:
        refused = submit(self._remote.call, self._uploads.values())
        self._result.skipped |= refused
        for path, _base, content in self._uploads.values():
            if path not in refused:
                self._agree(path, None if content is None else blob_id(content))
                self._result.sent.append(path)
        return len(refused) < len(self._uploads) or rules.STALE in refused.values()

    def _agree(self, path: str, blob: str | None) -> None:
        if blob:
            self._folder.base[path] = blob
        else:
            self._folder.base.pop(path, None)


def _conflict_name(path: str, content: bytes) -> str:
    folder, name = split(path)
    stem = name[:-3].encode()[:200].decode(errors="ignore")
    return join(folder, f"{stem} (conflict {time.strftime('%Y-%m-%d')} {blob_id(content)[:6]}).md")
