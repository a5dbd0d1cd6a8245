"""Publishes for whom each rating counts."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from kbnode.keeper.sandbox.guard.guard import Guard
from kbnode.keeper.sandbox.history.commits import History
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.authors import newest_first
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.sandbox.publish.rating_ledger import RatingLedger, concerns_ratings
from kbvault.errors import OperationFailed
from kbvault.markdown.encoding import decode
from kbvault.markdown.ratings import is_ratings_note, keys_after_replacing
from kbvault.store import raters
from kbvault.store.files import DISK_FULL, VaultDir, ignoring

_PATIENCE_SECONDS = 1.0


@dataclass
class RatingsJob:
    """Reads the whole history once a vault has ratings, then only its new commits."""

    _vault: VaultDir
    _history: History
    _recorder: Recorder
    _tracked: TrackedNotes
    _guard: Guard
    _publisher: Publisher
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self.latest = raters.read(self._vault)  # as they were last worked out
        self._ledger: RatingLedger | None = None
        self._head, self._encoded = "", b""
        self._news: object = None
        self._next_turn = 0.0
        self._paused = False
        self._lock = threading.Lock()

    def turn(self) -> None:
        if self.latest is None:
            if not self._guard.swept:
                return
            self._guard.catch_up(sweep=False)  # a sweep leaves for later the notes that were just written
        if time.monotonic() >= self._next_turn:
            began = time.thread_time()
            with self._lock:
                self._publish()
            self._next_turn = time.monotonic() + 20 * (time.thread_time() - began)

    def catch_up(self) -> None:
        """Publish now, for a request that has changed notes or reads them. `turn` reports any failure."""
        if self._lock.acquire(timeout=_PATIENCE_SECONDS):
            try:
                with suppress(OperationFailed, OSError):
                    self._publish()
            finally:
                self._lock.release()

    def verdicts(self) -> raters.Verdicts | None:
        """Return the verdicts on all that the history holds, however long that takes."""
        with self._lock:
            self._publish()
            return self.latest

    def after_replacing(self, text: str, mark: str) -> raters.Verdicts | None:
        """Return the verdicts as they must be once a text is replaced in every line."""
        if (verdicts := self.verdicts()) is None:
            return None
        keys: dict[str, str] = {}
        for path in filter(is_ratings_note, list(self._tracked.blobs)):
            keys |= keys_after_replacing(
                path, decode(self._tracked.last_version(path) or b"").text, text, mark
            )
        voices = [
            voice._replace(key=keys.get(voice.key, voice.key), author=voice.author.replace(text, mark))
            for voice in verdicts.voices
        ]
        return verdicts._replace(voices=voices)

    @contextmanager
    def starting_over(self, verdicts: raters.Verdicts | None) -> Iterator[None]:
        """Publish nothing while the history is rewritten, then read it anew, with these verdicts if any."""
        with self._lock:
            self._paused = True
        try:
            yield
            with self._lock:
                self.latest = verdicts or self.latest
                self._ledger, self._head, self._encoded, self._news = None, "", b"", None
        finally:
            self._paused = False
        self.catch_up()

    def _publish(self) -> None:
        if self._paused:
            return
        if self.latest is None and not self._guard.swept:
            return  # the notes that the vault came with must be in the history when the record begins
        news = (self._tracked.changes, self._recorder.last_commit_time, self._recorder.size)
        if news == self._news:
            return
        since = self.latest.since if self.latest else int(time.time())
        has_ratings = self._ledger or any(map(is_ratings_note, list(self._tracked.blobs)))
        is_changed = has_ratings and self._follow_history()
        if self._stopping.is_set():
            return
        if self._ledger:
            self._ledger.since = since
        if is_changed or self.latest is None:
            self.latest = raters.Verdicts(since, self._ledger.voices() if self._ledger else [])
            self._encoded = b""
        self._encoded = self._encoded or raters.encode(self.latest)
        with ignoring(DISK_FULL):
            self._publisher.publish(raters.FILE, self._encoded)
            self._news = news

    def _follow_history(self) -> bool:
        """Give the ledger the new commits. False if none concerns it."""
        head, ledger, commits = "", None, []  # unless the last head is met: a purge or a trim rewrites all
        for commit in newest_first(self._history, self._stopping):
            head = head or commit.id
            if commit.id == self._head:
                ledger = self._ledger
                break
            if changes := [change for change in commit.changes if concerns_ratings(commit, change)]:
                commits.append(replace(commit, changes=changes))
        if ledger is None:
            since, voices = self.latest or (float("inf"), [])
            ledger = RatingLedger({voice.key: voice for voice in voices}, since)
        self._head = ""  # a failure half way must not leave commits to be taken twice
        with self._history.git.blob_reader() as read:
            for commit in reversed(commits):
                ledger.take(commit, read)
        is_changed = bool(commits) or ledger is not self._ledger
        self._head, self._ledger = head, ledger
        return is_changed
