"""The host's side of `kbfleet vault sync`, and of imports.

Notes go out through Git's fetch, so only what the guard accepted can leave. They come in as a list
of changes and not as a push, so nothing unchecked enters the repository.
"""

import base64
import binascii
import json
import subprocess
import time
from typing import Any

from kbvault import layout
from kbvault.keeper import backup, rules
from kbvault.keeper.editor import Editor
from kbvault.keeper.errors import Refused
from kbvault.keeper.exchange import Exchange
from kbvault.keeper.git import blob_id
from kbvault.keeper.history import (
    PLATFORM,
    Author,
    Commit,
    Evidence,
    differences,
    keeper_author,
    operator_author,
)
from kbvault.keeper.service import Keeper

_FETCH_SECONDS = 1800


def heads(keeper: Keeper, exchange: Exchange) -> None:
    # Hurrying costs a fresh deletion its author's claim, so a sync that keeps polling does not ask for it.
    if exchange.arguments().get("hurry"):
        keeper.settle()
    exchange.reply(
        {"main": keeper.history.head(), "platform": _platform_head(keeper), "full": keeper.recorder.full}
    )


def fetch(keeper: Keeper, exchange: Exchange) -> None:
    git = keeper.history.git
    exchange.connection.settimeout(None)
    socket = exchange.connection.fileno()
    command = git.command("upload-pack", "--strict", "--timeout=300", str(git.folder))
    subprocess.run(
        command, stdin=socket, stdout=socket, env=git.environment, timeout=_FETCH_SECONDS, check=False
    )


def submit(keeper: Keeper, exchange: Exchange) -> None:
    """Each change names the blob that it replaces, and is refused if the note is no longer that."""
    changes = [_decoded(change) for change in exchange.arguments()["changes"]]
    author = operator_author("Import")
    if exchange.person:
        author = Author(f"person:{exchange.person}", Evidence.PROVEN, "Sync")
    with keeper.editing(author) as editor:
        refusals = {path: _apply(editor, path, base, content) for path, base, content in changes}
    exchange.reply({"refused": {path: reason for path, reason in refusals.items() if reason}})


def _decoded(change: Any) -> tuple[str, str | None, bytes | None]:
    try:
        path, base, content = change["path"], change["base"], change["content"]
        if isinstance(path, str):
            return path, base, None if content is None else base64.b64decode(content, validate=True)
    except (TypeError, KeyError, binascii.Error):
        pass
    raise Refused(f"A change is malformed: {json.dumps(change)[:100]}")


def _apply(editor: Editor, path: str, base: str | None, content: bytes | None) -> str | None:
    if problem := rules.note_problem(path, content):
        return problem
    try:
        current = editor.read(path)
        if current == content:
            return None
        if (None if current is None else blob_id(current)) != base:
            return rules.STALE
        editor.put(path, content)
    except OSError as error:
        return error.strerror or str(error)
    return None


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
