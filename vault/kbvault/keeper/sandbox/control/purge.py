"""Erasing a leaked secret from everything that the keeper holds."""

from collections.abc import Callable

from kbvault.keeper.errors import Refused
from kbvault.keeper.sandbox.control import backup
from kbvault.keeper.sandbox.control.editor import Editor
from kbvault.keeper.sandbox.control.exchange import Exchange
from kbvault.keeper.sandbox.history import retention
from kbvault.keeper.sandbox.history.commits import operator_author
from kbvault.keeper.sandbox.history.recovery import is_within, trashed_notes
from kbvault.keeper.sandbox.service import Keeper
from kbvault.store import policy

SHORTEST_TEXT = 6


def purge(keeper: Keeper, exchange: Exchange) -> None:
    asked = exchange.arguments()
    text, scope = asked.get("text") or "", asked.get("path") or ""
    if not scope and len(text) < SHORTEST_TEXT:
        raise Refused(
            f"A text under {SHORTEST_TEXT} characters would match too much.", "Give the whole secret."
        )
    # The guard waits, so that no version slips in between the notes and their history.
    with keeper.editing(operator_author("Purge"), insist=True) as editor, keeper.guard.lock:
        counts = _purge_path(keeper, editor, scope) if scope else _purge_text(keeper, editor, text)
        _purge_unrecorded(keeper, scope, text.encode())
        keeper.tracked.reload()
        keeper.recorder.keep_under_cap()
    exchange.reply(counts)


def _purge_path(keeper: Keeper, editor: Editor, scope: str) -> dict[str, int]:
    def is_purged(path: str) -> bool:
        return is_within(path.split("/", 2)[-1] if policy.is_trash(path) else path, scope)

    notes = [path for path in (*backup.live_notes(keeper), *trashed_notes(keeper.vault)) if is_purged(path)]
    for path in notes:
        editor.put(path, None)
    keeper.catch_up()
    return {
        "notes": len(notes),
        "versions": retention.purge_path(keeper.history, is_purged),
        "quarantined": _purge_quarantine(keeper, lambda path, _content: is_purged(path)),
    }


def _purge_text(keeper: Keeper, editor: Editor, text: str) -> dict[str, int]:
    secret, mark = text.encode(), retention.REDACTED.decode()
    notes = 0
    for path in (*backup.live_notes(keeper), *trashed_notes(keeper.vault)):
        if (content := editor.read(path)) and secret in content:
            editor.put(path, content.replace(secret, retention.REDACTED))
            notes += 1
    keeper.catch_up()
    keeper.usage.collect()
    keeper.usage.rewrite(lambda uses: [use._replace(query=use.query.replace(text, mark)) for use in uses])
    keeper.tasks.rewrite(
        lambda entries: [
            entry._replace(title=entry.title.replace(text, mark), summary=entry.summary.replace(text, mark))
            for entry in entries
        ]
    )
    keeper.tasks.publish()
    return {
        "notes": notes,
        "versions": retention.purge_text(keeper.history, secret),
        "quarantined": _purge_quarantine(keeper, lambda _path, content: secret in content),
    }


def _purge_unrecorded(keeper: Keeper, scope: str, secret: bytes) -> None:
    """The copies of notes that are in the vault have followed them. One that waits for room has not."""
    unrecorded = keeper.tracked.unrecorded
    for path in list(unrecorded.blobs):
        if scope and is_within(path, scope):
            unrecorded.drop(path)
        elif not scope and secret in (content := unrecorded.content(path) or b""):
            unrecorded.drop(path)
            unrecorded.keep(path, content.replace(secret, retention.REDACTED))


def _purge_quarantine(keeper: Keeper, is_purged: Callable[[str, bytes], bool]) -> int:
    quarantine = keeper.quarantine
    quarantine.store_held()
    purged = [item.id for item in quarantine.items() if is_purged(item.path, quarantine.find(item.id)[1])]
    for item_id in purged:
        quarantine.delete(item_id)
    return len(purged)
