"""The host's side of `kbfleet vault sync`, and of imports.

Notes go out through Git's fetch, so only what the guard accepted can leave. They come in as a list
of changes and not as a push, so nothing unchecked enters the repository.
"""

import base64
import binascii
import json
import re
import stat
import subprocess
import time
from typing import Any

from kbvault.keeper.errors import Refused
from kbvault.keeper.sandbox.control import backup
from kbvault.keeper.sandbox.control.exchange import Exchange
from kbvault.keeper.sandbox.control.submission import Submission
from kbvault.keeper.sandbox.history.commits import (
    PLATFORM,
    Author,
    Commit,
    Evidence,
    differences,
    keeper_author,
    operator_author,
)
from kbvault.keeper.sandbox.service import Keeper
from kbvault.paths import layout
from kbvault.store import policy
from kbvault.store.git import blob_id

_FETCH_SECONDS = 1800
_BLOB = re.compile("[0-9a-f]{40}")


def heads(keeper: Keeper, exchange: Exchange) -> None:
    """Reply with the commits to fetch, and with whatever else was asked that a fetch cannot tell."""
    # Hurrying costs a fresh deletion its author's claim, so a sync that keeps polling does not ask for it.
    asked = exchange.arguments()
    if asked.get("hurry"):
        keeper.catch_up()
    reply = {"main": keeper.history.head(), "platform": _platform_head(keeper), "full": keeper.recorder.full}
    exchange.reply(reply | _answers(keeper, asked))


def fetch(keeper: Keeper, exchange: Exchange) -> None:
    git = keeper.history.git
    exchange.connection.settimeout(None)
    socket = exchange.connection.fileno()
    command = git.command("upload-pack", "--strict", "--timeout=300", str(git.folder))
    subprocess.run(
        command, stdin=socket, stdout=socket, env=git.environment, timeout=_FETCH_SECONDS, check=False
    )


def submit(keeper: Keeper, exchange: Exchange) -> None:
    """Apply renames, then changes. A change is refused unless the note is still the blob that it names."""
    asked = exchange.arguments()
    changes = [_decoded(change) for change in asked["changes"]]
    renames = dict(zip(_texts(asked, "old_paths"), _texts(asked, "new_paths"), strict=False))
    author = operator_author("Import")
    if exchange.person:
        author = Author(f"person:{exchange.person}", Evidence.PROVEN, "Sync")
    with keeper.editing(author) as editor:
        submission = Submission(keeper.vault, editor)
        refusals = {new: submission.rename(old, new) for old, new in renames.items()}
        renamed = [new for new, reason in refusals.items() if not reason]
        # Deletions come first, since they may free a name.
        for path, base, content in sorted(changes, key=lambda change: change[2] is not None):
            refusals[path] = submission.change(path, base, content)
    refused = {path: reason for path, reason in refusals.items() if reason}
    exchange.reply({"refused": refused, "renamed": renamed})


def _answers(keeper: Keeper, asked: dict[str, Any]) -> dict[str, list[str]]:
    def is_folder(path: str) -> bool:
        status = None if not path or policy.folder_problem(path) else keeper.vault.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    answers = {}
    if asked.get("standard_folders"):
        standard = (
            name for name in keeper.vault.names() if layout.folder_kind(name) in layout.SKELETON_KINDS
        )
        answers["standard_folders"] = sorted(filter(is_folder, standard))
    if folders := _texts(asked, "folders"):
        answers["absent_folders"] = [folder for folder in folders if not is_folder(folder)]
    if blobs := _texts(asked, "blobs"):
        lines = "".join(f"{blob}\n" for blob in blobs if _BLOB.fullmatch(blob))
        found = keeper.history.git.run("cat-file", "--batch-check", input=lines.encode()).decode()
        answers["known_blobs"] = [line.split()[0] for line in found.splitlines() if " blob " in line]
    return answers


def _texts(asked: dict[str, Any], key: str) -> list[str]:
    texts = asked.get(key, [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise Refused(f"`{key}` is malformed: {json.dumps(texts)[:100]}")
    return texts


def _decoded(change: Any) -> tuple[str, str | None, bytes | None]:
    try:
        path, base, content = change["path"], change["base"], change["content"]
        if isinstance(path, str):
            return path, base, None if content is None else base64.b64decode(content, validate=True)
    except (TypeError, KeyError, binascii.Error):
        pass
    raise Refused(f"A change is malformed: {json.dumps(change)[:100]}")


def _platform_head(keeper: Keeper) -> str | None:
    """Commit `_workspace/` as it is now, if it has changed since someone last asked."""
    history = keeper.history
    notes = dict(backup.read_notes(keeper, backup.live_notes(keeper, layout.WORKSPACE_FOLDER)))
    blobs = {path: blob_id(content) for path, content in notes.items()}
    with history.lock:
        head = history.git.resolve(PLATFORM)
        changes = differences(history.git.tree(head), blobs)
        if not changes or keeper.recorder.full:
            return head
        contents = {change.new: notes[change.path] for change in changes if change.new}
        commit = Commit(int(time.time()), keeper_author("Publish"), changes)
        history.write([commit], contents, parent=head, branch=PLATFORM)
        keeper.recorder.wake()
        return history.git.resolve(PLATFORM)
