"""One sync: compare each note with the version that both sides last agreed on, and lose no text."""

import enum
import time
from collections.abc import Iterator

from kbfleet.errors import KbfleetError
from kbfleet.vaults.keeper_client import submit, translated_errors
from kbfleet.vaults.sync.deletions import Consent, Side
from kbfleet.vaults.sync.folder import LocalFolder
from kbfleet.vaults.sync.inherited import take_over_state
from kbfleet.vaults.sync.remote import Remote
from kbfleet.vaults.sync.renames import Renamer
from kbfleet.vaults.sync.result import SyncResult
from kbfleet.vaults.sync.scan import reason_of
from kbvault.errors import NotANote, OperationFailed
from kbvault.markdown.merge import merge
from kbvault.paths import layout, names
from kbvault.paths.conflict_copies import conflict_path, originals_of
from kbvault.store import policy
from kbvault.store.git import blob_id
from kbvault.store.twins import NameIndex, twin_problem
from kbwire.keeper.messages import Upload

# A pass that sends something is followed by another, which sees how the vault took it.
_MOST_PASSES = 8


class Action(enum.Enum):
    AGREE = enum.auto()
    SEND = enum.auto()
    RECEIVE = enum.auto()
    RECONCILE = enum.auto()


def decide(base: str | None, local: str | None, remote: str | None) -> Action:
    """Decide what to do with one note.

    The three are blob ids, None for no note. An edit wins over a deletion.
    """
    if local == remote:
        return Action.AGREE
    if local == base:
        return Action.RECEIVE
    if remote in (base, None):
        return Action.SEND
    return Action.RECEIVE if local is None else Action.RECONCILE


def sync(
    folder: LocalFolder,
    remote: Remote,
    *,
    hurry: bool = True,
    delete_many: bool | Consent = False,
    restore_deleted: bool = False,
) -> SyncResult:
    """Bring a folder and its vault into step.

    Many deletions at once are held back and listed in `held`, unless `delete_many` is true, or is a
    function that agrees to them. `restore_deleted` receives again the notes that the folder has lost.
    Without `hurry`, the agents' changes of the last few seconds are left for the next sync.
    """
    result = SyncResult()
    answers: dict[str, bool] = {}

    def consent(side: Side, paths: list[str]) -> bool:
        if not answers.keys() >= set(paths):
            agreed = delete_many(side, paths) if callable(delete_many) else delete_many
            answers.update(dict.fromkeys(paths, agreed))
        return all(answers[path] for path in paths)

    def run() -> None:
        result.state_rebuilt |= take_over_state(folder, remote)
        if not folder.base or restore_deleted:
            folder.make_folders(remote.standard_folders())
        for _ in range(_MOST_PASSES):
            one_pass = _Pass(folder, remote, hurry, result)
            try:
                if not one_pass.run(consent, restore_deleted):
                    break
            finally:
                folder.address = folder.address and remote.address
                folder.save()

    folder.require_in_place()
    with translated_errors():
        try:
            run()
        except OperationFailed:
            folder.require_in_place()
            if not remote.mend_cache():
                raise
            run()
    return result


def watch(folder: LocalFolder, remote: Remote, interval: float) -> Iterator[SyncResult | KbfleetError]:
    """Sync after each `interval` seconds, for ever. Yields each result, or the error that stopped a round."""
    while True:
        time.sleep(interval)
        try:
            yield sync(folder, remote, hurry=False)
        except KbfleetError as error:
            yield error


class _Pass:
    def __init__(self, folder: LocalFolder, remote: Remote, hurry: bool, result: SyncResult) -> None:
        self._folder = folder
        self._remote = remote
        self._result = result
        self._theirs = remote.notes(hurry=hurry)
        self._scan = folder.scan()
        self._ours = self._scan.notes
        vanished = folder.base.keys() - self._theirs.keys()
        if not hurry and any(self._ours.get(path) not in (None, folder.base[path]) for path in vanished):
            # The history may hold only half of an agent's rename yet.
            self._theirs = remote.notes(hurry=True)
        self._forgotten: set[str] = set()  # notes whose agreed version the vault's history has lost
        self._uploads: dict[str, Upload] = {}
        self._leave_out_of_sight()
        result.skipped, result.attachments = dict(self._scan.unreadable), self._scan.attachments

    def run(self, consent: Consent, restore_deleted: bool) -> bool:
        """True if another pass is needed."""
        renamer = Renamer(self._folder, self._remote, self._scan, self._theirs, self._result)
        if renamer.run():
            return True
        base = self._folder.base
        paths = base.keys() | self._ours.keys() | self._theirs.keys()
        paths -= self._scan.unreadable.keys() | renamer.blocked
        if restore_deleted:
            for path in paths - self._ours.keys():
                self._agree(path, None)
        self._find_forgotten(paths)
        # Deletions come first, since they may free a name.
        ordered = sorted(paths, key=lambda path: (path in self._theirs, path))
        actions = {path: self._action(path) for path in ordered}
        counted = self._hold_back_deletions(actions, consent)
        needed = [path for path, action in actions.items() if action in (Action.RECEIVE, Action.RECONCILE)]
        contents = self._remote.git.blobs(self._theirs[path] for path in needed if path in self._theirs)
        try:
            for path, action in actions.items():
                is_needed = action in (Action.RECEIVE, Action.RECONCILE) and path in self._theirs
                theirs = next(contents) if is_needed else None
                if is_needed and theirs is None:
                    raise OperationFailed(f"{path} did not arrive.", "Try again.")
                self._step(path, action, theirs)
            return self._send()
        finally:
            contents.close()
            for side, deleted in counted.items():
                self._folder.deletions[side].record(sum(path not in base for path in deleted))

    def _leave_out_of_sight(self) -> None:
        """Sync nothing in such a folder: what we wrote to a bare mount point would vanish at the mount."""
        scan = self._scan
        for path in {*self._folder.base, *self._ours, *self._theirs} if scan.out_of_sight else ():
            if reason := scan.hidden_by(path):
                scan.unreadable[path] = reason
                self._ours.pop(path, None)

    def _find_forgotten(self, paths: set[str]) -> None:
        base = self._folder.base
        replaced = {}
        for path in paths & base.keys() & self._ours.keys():
            ours, theirs = self._ours[path], self._theirs.get(path)
            is_plain_deletion = theirs is None and ours == base[path]  # the trash keeps it in any case
            if (
                theirs not in (base[path], ours)
                and not is_plain_deletion
                and not names.is_platform_path(path)
            ):
                replaced[path] = base[path]
        forgotten = self._remote.forgotten(replaced.values())
        self._forgotten = {path for path, blob in replaced.items() if blob in forgotten}

    def _action(self, path: str) -> Action:
        ours, theirs = self._ours.get(path), self._theirs.get(path)
        if ours != theirs and names.is_platform_path(path) and theirs:
            return Action.RECEIVE
        if theirs is None and path in self._forgotten:
            return Action.RECEIVE  # it may have been purged, so not even an edit sends it back
        return decide(self._folder.base.get(path), ours, theirs)

    def _hold_back_deletions(self, actions: dict[str, Action], consent: Consent) -> dict[Side, list[str]]:
        """Take out of `actions` the deletions that lack consent. Returns those that need none."""
        notes = [path for path in actions if path in self._folder.base and not names.is_platform_path(path)]
        deletions = {
            Side.VAULT: [path for path in notes if actions[path] is Action.SEND and path not in self._ours],
            Side.FOLDER: [
                path for path in notes if actions[path] is Action.RECEIVE and path not in self._theirs
            ],
        }
        self._result.held = {}
        counted = {}
        for side, paths in deletions.items():
            log = self._folder.deletions[side]
            if not log.needs_consent(paths, len(notes)):
                counted[side], log.held = paths, []
            elif consent(side, paths):
                log.times, log.held = [], []
            else:
                log.held = paths
                for path in paths:
                    self._result.held[path] = side
                    del actions[path]
        return counted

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
            self._result.skipped[path] = reason_of(error)

    def _incoming_problem(self, path: str, content: bytes | None) -> str | None:
        """The keeper has checked already. A person's computer does not rely on that."""
        if content is None:
            return None
        if path.startswith(layout.WORKSPACE_FOLDER + "/") and names.is_note_path(path):
            return policy.content_problem(content)
        return policy.note_problem(path, content)

    def _receive(self, path: str, content: bytes | None) -> None:
        ours = self._ours.get(path)
        if ours and (content is None or ours != self._folder.base.get(path)):
            self._folder.trash(path, ours)
            self._result.trashed.append(path)
            ours = None
        if content is not None:
            if ours and path in self._forgotten:
                self._save_if_lost(path, self._folder.read(path), content)
            self._folder.write(path, content, replacing=ours)
            self._result.received.append(path)
        self._agree(path, self._theirs.get(path))

    def _reconcile(self, path: str, theirs: bytes) -> None:
        ours = self._folder.read(path)
        base = self._remote.git.blob(self._folder.base[path]) if path in self._folder.base else None
        merged = None if base is None else merge(base, ours, theirs)
        if merged is not None and not policy.content_problem(merged):
            if path in self._forgotten:
                self._save_if_lost(path, ours, merged)
            self._folder.write(path, merged, replacing=blob_id(ours))
            self._result.merged.append(path)
            self._queue(path, merged)
        elif path in self._forgotten:
            # A conflict copy is shared, and this one could hold a purged secret.
            self._result.conflicts[path] = self._folder.copy_to_trash(path, ours)
            self._folder.write(path, theirs, replacing=blob_id(ours))
        else:
            copy = conflict_path(path, blob_id(ours))
            self._folder.write(copy, ours, replacing=None)
            self._folder.write(path, theirs, replacing=blob_id(ours))
            self._result.conflicts[path] = copy
            self._queue(copy, ours)
        self._agree(path, self._theirs[path])

    def _save_if_lost(self, path: str, ours: bytes, replacement: bytes) -> None:
        if not set(ours.splitlines()) <= set(replacement.splitlines()):
            self._result.saved[path] = self._folder.copy_to_trash(path, ours)

    def _queue(self, path: str, content: bytes | None) -> None:
        if problem := self._outgoing_problem(path, content):
            self._result.skipped[path] = problem
        else:
            self._uploads[path] = Upload(path, self._theirs.get(path), content)

    def _outgoing_problem(self, path: str, content: bytes | None) -> str | None:
        """The keeper checks too, but a secret should not even leave this computer."""
        if content is None:
            return policy.note_problem(path, None)
        problem = policy.change_problem(path, content, None)
        if not problem:
            return None
        # What the vault's version holds may stay, in a conflict copy too.
        sources = [path] if path in self._theirs else originals_of(path, self._theirs.keys)
        versions = (self._remote.git.blob(self._theirs[source]) for source in sources)
        return policy.change_problem(path, content, *versions)

    def _send(self) -> bool:
        self._refuse_twins()
        deletions_first = sorted(self._uploads.values(), key=lambda upload: upload.content is not None)
        refused = submit(self._remote.call, deletions_first)
        self._result.skipped |= refused
        for path, _base, content in self._uploads.values():
            if path not in refused:
                self._agree(path, None if content is None else blob_id(content))
                self._result.sent.append(path)
                if content is None:
                    self._result.deleted.append(path)
        return len(refused) < len(self._uploads) or policy.STALE in refused.values()

    def _refuse_twins(self) -> None:
        """The keeper refuses them too, but a watch would ask it in each round."""
        new = [path for path, upload in self._uploads.items() if upload.base is None]
        deleted = {path for path, upload in self._uploads.items() if upload.content is None}
        index = NameIndex()
        for path in self._theirs.keys() - deleted if new else ():
            index.add(path)
        for path in new:
            if twin := index.twin_of(path):
                self._result.skipped[path] = twin_problem(twin)
                del self._uploads[path]
            else:
                index.add(path)

    def _agree(self, path: str, blob: str | None) -> None:
        if blob:
            self._folder.base[path] = blob
        else:
            self._folder.base.pop(path, None)
