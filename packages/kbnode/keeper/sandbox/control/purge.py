"""Erasing a leaked secret from everything that the keeper holds."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from kbnode.keeper.sandbox.control.editor import Editing, Editor
from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.guard.quarantine import Quarantine
from kbnode.keeper.sandbox.history import retention
from kbnode.keeper.sandbox.history.commits import History, operator_author
from kbnode.keeper.sandbox.history.live_notes import LiveNotes
from kbnode.keeper.sandbox.history.recovery import is_within
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.ratings import RatingsJob
from kbnode.keeper.sandbox.publish.review import ReviewJob
from kbnode.keeper.sandbox.publish.tasks import TaskLog
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbvault.store import policy
from kbvault.text.normalize import label_key
from kbwire.errors import Refused
from kbwire.keeper.messages import Purge, PurgeResult, UsageRecord

SHORTEST_TEXT = 6


@dataclass
class Purger:
    history: History
    tracked: TrackedNotes
    guard: Guard
    editing: Editing
    quarantine: Quarantine
    usage: UsageLog
    tasks: TaskLog
    notes: LiveNotes
    ratings: RatingsJob
    review: ReviewJob

    def purge(self, request: Purge) -> PurgeResult:
        text, scope = request.text, request.path
        if not scope and len(text) < SHORTEST_TEXT:
            raise Refused(
                f"A text under {SHORTEST_TEXT} characters would match too much.", "Give the whole secret."
            )
        with (
            self.editing.as_author(operator_author("Purge"), insist=True) as editor,
            self.guard.rewriting_history(),
            self.ratings.starting_over(
                None if scope else self.ratings.after_replacing(text, retention.REDACTED.decode())
            ),
        ):
            counts = self._purge_path(editor, scope) if scope else self._purge_text(editor, text)
            self._purge_unrecorded(scope, text.encode())
        self.review.catch_up()
        return counts

    def _purge_path(self, editor: Editor, scope: str) -> PurgeResult:
        def is_purged(path: str) -> bool:
            return is_within(path.split("/", 2)[-1] if policy.is_trash(path) else path, scope)

        notes = [path for path in (*self.notes.paths(), *self.notes.trashed()) if is_purged(path)]
        for path in notes:
            editor.put(path, None)
        self.guard.catch_up()
        self.tasks.rewrite(lambda entries: [entry.without_links(is_purged) for entry in entries])
        self.tasks.publish()
        return PurgeResult(
            notes=len(notes),
            versions=retention.purge_path(self.history, is_purged),
            quarantined=self._purge_quarantine(lambda path, _content: is_purged(path)),
        )

    def _purge_text(self, editor: Editor, text: str) -> PurgeResult:
        secret, mark = text.encode(), retention.REDACTED.decode()
        notes = 0
        for path in (*self.notes.paths(), *self.notes.trashed()):
            if (content := editor.read(path)) and secret in content:
                editor.put(path, content.replace(secret, retention.REDACTED))
                notes += 1
        self.guard.catch_up()
        self.usage.collect()
        self.usage.rewrite(lambda uses: [_without(use, text, mark) for use in uses])
        self.tasks.rewrite(
            lambda entries: [
                entry.without_links(lambda path: text in path)._replace(
                    title=entry.title.replace(text, mark), summary=entry.summary.replace(text, mark)
                )
                for entry in entries
            ]
        )
        self.tasks.publish()
        return PurgeResult(
            notes=notes,
            versions=retention.purge_text(self.history, secret),
            quarantined=self._purge_quarantine(lambda _path, content: secret in content),
        )

    def _purge_unrecorded(self, scope: str, secret: bytes) -> None:
        """The copies of notes that are in the vault have followed them. One that waits for room has not."""
        unrecorded = self.tracked.unrecorded
        for path in list(unrecorded.blobs):
            if scope and is_within(path, scope):
                unrecorded.drop(path)
            elif not scope and secret in (content := unrecorded.content(path) or b""):
                unrecorded.drop(path)
                unrecorded.keep(path, content.replace(secret, retention.REDACTED))

    def _purge_quarantine(self, is_purged: Callable[[str, bytes], bool]) -> int:
        quarantine = self.quarantine
        quarantine.store_held()
        purged = [item.id for item in quarantine.items() if is_purged(item.path, quarantine.find(item.id)[1])]
        for item_id in purged:
            quarantine.delete(item_id)
        return len(purged)


def _without(use: UsageRecord, text: str, mark: str) -> UsageRecord:
    """A signature is in lower case and lacks numbers, so one that may hold the text goes whole."""
    letters, said = (re.sub(r"[\d ]", "", label_key(one)) for one in (text, use.signature))
    holds_it = text in use.query or text in use.signature or bool(letters and letters in said)
    return use._replace(
        query=use.query.replace(text, mark),
        signature="" if holds_it else use.signature,
        fix=use.fix.replace(text, mark),
    )
