"""What can be asked of a running keeper. Each operation reads its arguments and replies."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict

from kbvault.keeper.errors import OperationFailed, Refused
from kbvault.keeper.filesystem.prepare import prepare_vault
from kbvault.keeper.sandbox.control import backup, purge, sync
from kbvault.keeper.sandbox.control.editor import Editor
from kbvault.keeper.sandbox.control.exchange import Exchange
from kbvault.keeper.sandbox.history import recovery, retention, revert
from kbvault.keeper.sandbox.history.commits import operator_author
from kbvault.keeper.sandbox.history.preview import Preview
from kbvault.keeper.sandbox.publish.status import status_of
from kbvault.keeper.sandbox.publish.tasks import TaskRecord
from kbvault.keeper.sandbox.service import Keeper
from kbvault.store import policy, state_files

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_DIFF_BYTES_IN_MEMORY = 8 * 1024 * 1024


def status(keeper: Keeper, exchange: Exchange) -> None:
    exchange.reply(status_of(keeper))


def log(keeper: Keeper, exchange: Exchange) -> None:
    asked = exchange.arguments()
    keeper.catch_up()
    commits = keeper.history.log(
        path=asked.get("path", ""),
        since=asked.get("since"),
        author=asked.get("author", ""),
        limit=asked.get("limit"),
    )
    exchange.reply(
        [
            {"id": c.id, "time": c.time, **c.author._asdict(), "changes": [x._asdict() for x in c.changes]}
            for c in commits
        ]
    )


def diff(keeper: Keeper, exchange: Exchange) -> None:
    """From one point to another, or to now. With no first point, the latest change."""
    asked = exchange.arguments()
    keeper.catch_up()
    history, path = keeper.history, asked.get("path", "")
    end = history.head() if asked.get("until") is None else history.commit_at(asked["until"])
    if asked.get("since") is not None:
        start = history.commit_at(asked["since"])
    else:
        scope = ["--", path] if path else []
        end = end and history.git.run("rev-list", "-1", end, *scope).decode().strip()
        start = history.git.resolve(f"{end}~1") if end else None
    command = ["diff", "--text", start or _EMPTY_TREE, end or _EMPTY_TREE, "--", *([path] if path else [])]
    # The reply comes before the body, so Git must have finished for a failure to be told.
    with tempfile.SpooledTemporaryFile(_DIFF_BYTES_IN_MEMORY, dir=str(keeper.workspace.state)) as output:
        history.git.stream(*command, sink=output)
        exchange.reply({"size": output.tell()})
        output.seek(0)
        shutil.copyfileobj(output, exchange.writer)


def restore(keeper: Keeper, exchange: Exchange) -> None:
    asked = exchange.arguments()
    history, scope = keeper.history, asked.get("path", "")
    with keeper.editing(operator_author("Restore"), insist=True) as editor:
        # A released file is in no version, so removing it could not be undone.
        present = {path for path in backup.live_notes(keeper) if not _is_exempt(keeper, editor, path)}
        wanted: dict[str, str | None]
        if asked.get("at") is None:
            since = asked.get("since")
            wanted = {
                **recovery.deleted_notes(history.log(since=since), present, scope, last_burst=since is None)
            }
        else:
            commit = history.commit_at(asked["at"])
            if commit is None:
                raise Refused("The history does not reach back to that time.", "See `kbfleet vault log`.")
            everything = {**dict.fromkeys(present), **history.git.tree(commit)}
            wanted = {path: blob for path, blob in everything.items() if recovery.is_within(path, scope)}
        if scope and not wanted and not history.log(path=scope, limit=1):
            raise Refused(f"The history has no note or folder {scope!r}.", "See `kbfleet vault log`.")
        preview = Preview(editor)
        outcome = recovery.restore(preview if asked["dry_run"] else editor, history.git, wanted)
        if not scope and not asked["dry_run"]:
            prepare_vault(keeper.workspace, keeper.vault)
        changes = preview.diff(history.git, keeper.workspace.state)
    exchange.reply({**asdict(outcome), "diff": changes})


def prune(keeper: Keeper, exchange: Exchange) -> None:
    before = exchange.arguments()["before"]
    keeper.catch_up()
    folded = retention.forget_before(keeper.history, before)
    keeper.recorder.keep_under_cap(even_if_unchanged=True)
    keeper.pending.want_sweep()
    exchange.reply({"folded": folded, "size": keeper.recorder.size})


def quarantine(keeper: Keeper, exchange: Exchange) -> None:
    keeper.catch_up()
    keeper.quarantine.store_held()
    exchange.reply([asdict(item) for item in keeper.quarantine.items()])


def quarantined(keeper: Keeper, exchange: Exchange) -> None:
    item, content = keeper.quarantine.find(exchange.arguments()["id"])
    exchange.reply(asdict(item))
    exchange.writer.write(content)


def release(keeper: Keeper, exchange: Exchange) -> None:
    asked = exchange.arguments()
    item, content = keeper.quarantine.find(asked["id"])
    if item.kind != "file" or item.truncated:
        raise Refused("Only a whole plain file can go back into the vault.", "Fetch this item with --save.")
    path = asked.get("path") or item.path
    folder = path.rpartition("/")[0]
    if policy.is_platform(path) or not path.isprintable() or (folder and policy.folder_problem(folder)):
        raise Refused(f"No file can be released to {path!r}.", "Choose another path with --as.")
    with keeper.editing(operator_author("Release"), insist=True) as editor:
        current = editor.read(path)
        if current is not None and not asked.get("replace"):
            raise Refused(f"{path} exists.", "Choose another path with --as, or pass --replace.")
        if problem := policy.note_problem(path, content):
            with keeper.guard.lock:
                keeper.tracked.release(path, content)
        editor.put(path, content)
    keeper.quarantine.delete(item.id)
    exchange.reply({"path": path, "exempt_from": problem})


def task(keeper: Keeper, exchange: Exchange) -> None:
    entry, is_new = keeper.tasks.add(TaskRecord(**exchange.arguments(), time=int(time.time())))
    try:
        keeper.tasks.publish()
    except OSError as error:
        raise OperationFailed(
            f"The task is recorded, but its note cannot be written yet: {error.strerror}.",
            "The keeper writes it as soon as it can.",
        ) from None
    exchange.reply({**entry._asdict(), "added": is_new})


def usage(keeper: Keeper, exchange: Exchange) -> None:
    since = exchange.arguments()["since"]
    keeper.usage.collect()
    uses = [use._asdict() for use in keeper.usage.records(since)]
    agents = [agent.name for agent in keeper.workspace.agents]
    exchange.reply({"uses": uses, "agents": agents, "queries": keeper.workspace.settings.record_queries})


def notes(keeper: Keeper, exchange: Exchange) -> None:
    """All notes, the platform's too, as a tar archive."""
    keeper.catch_up()
    exchange.reply(None)
    backup.write_notes(keeper, exchange.writer)


def take_backup(keeper: Keeper, exchange: Exchange) -> None:
    with tempfile.TemporaryFile(dir=keeper.workspace.state) as archive:
        backup.write_backup(keeper, archive)
        exchange.reply({"size": archive.tell()})
        archive.seek(0)
        shutil.copyfileobj(archive, exchange.writer)


def load_backup(keeper: Keeper, exchange: Exchange) -> None:
    asked = exchange.arguments()
    with tempfile.TemporaryFile(dir=keeper.workspace.state) as archive:
        shutil.copyfileobj(exchange.reader, archive)
        archive.seek(0)
        exchange.reply(backup.load_backup(keeper, archive, replace=asked["replace"]))


def backup_done(keeper: Keeper, exchange: Exchange) -> None:
    result = {"time": int(time.time()), "error": exchange.arguments()["error"]}
    state_files.save(keeper.workspace.state / "backup.json", result)
    exchange.reply(None)


def _is_exempt(keeper: Keeper, editor: Editor, path: str) -> bool:
    return keeper.tracked.is_released(path) and keeper.tracked.is_released(path, editor.read(path) or b"")


OPERATIONS: dict[str, Callable[[Keeper, Exchange], None]] = {
    "status": status,
    "log": log,
    "diff": diff,
    "restore": restore,
    "revert": revert.revert,
    "prune": prune,
    "purge": purge.purge,
    "quarantine": quarantine,
    "quarantined": quarantined,
    "release": release,
    "task": task,
    "usage": usage,
    "notes": notes,
    "backup": take_backup,
    "load-backup": load_backup,
    "backup-done": backup_done,
    "heads": sync.heads,
    "fetch": sync.fetch,
    "submit": sync.submit,
}
