"""Publishes `_workspace/review.md`. With no news, a turn does no I/O."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.sandbox.publish.ratings import RatingsJob
from kbnode.keeper.sandbox.publish.reading import publishable_text
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.workspace import Workspace
from kbvault.markdown import ratings
from kbvault.markdown.ratings import Rating, Standing, Voices
from kbvault.markdown.resolve import Resolver, link_key
from kbvault.memory.editions import editions_of
from kbvault.memory.review import Review
from kbvault.memory.rules.properties import DAY
from kbvault.paths import layout
from kbvault.store.files import DISK_FULL, VaultDir, ignoring
from kbwire.keeper.meetings import meetings
from kbwire.keeper.messages import UsageRecord

_MET_SECONDS = 30 * DAY  # an error that nobody has met for so long needs no note
_LONGEST_REST_SECONDS = 60.0


@dataclass
class ReviewJob:
    _workspace: Workspace
    _vault: VaultDir
    _tracked: TrackedNotes
    _usage: UsageLog
    _ratings: RatingsJob
    _publisher: Publisher
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self._review = Review()
        self._blobs: dict[str, str] = {}
        self._met: tuple[object, list[str]] = (None, [])
        self._news: object = None
        self._next_turn = 0.0
        self._lock = threading.Lock()

    def turn(self) -> None:
        if time.monotonic() >= self._next_turn:
            began = time.thread_time()
            self.catch_up()
            self._next_turn = time.monotonic() + min(50 * (time.thread_time() - began), _LONGEST_REST_SECONDS)

    def catch_up(self) -> None:
        with self._lock:
            heard = (self._usage.error_changes, time.time() // DAY)
            news = (self._tracked.changes, self._ratings.latest, heard)
            if news == self._news:
                return
            self._look()
            if self._stopping.is_set():
                return
            if self._met[0] != heard:
                self._met = heard, [use.signature for use in meetings(self._errors_met())]
            page = self._review.page(
                _resolver(self._blobs), self.disputed(), self._met[1], self._workspace.settings.language
            )
            with ignoring(DISK_FULL):
                self._publisher.publish(layout.REVIEW_PAGE, page)
                self._news = news

    def disputed(self) -> dict[str, Standing]:
        """Return the notes whose present text someone has rated failed or outdated."""
        verdicts, paths = self._ratings.latest, self._tracked.snapshot()[1]
        if not verdicts or not verdicts.voices:
            return {}
        voices, resolver = Voices(verdicts.voices), _resolver(paths)
        lines: dict[str, list[tuple[str, Rating]]] = defaultdict(list)
        for source in filter(ratings.is_ratings_note, sorted(paths)):
            for rating in ratings.ratings_in(self._text(source)):
                is_heard = ratings.line_key(source, rating, 0) in voices.ranked
                if is_heard and (path := resolver.resolve(rating.target, source)):
                    lines[path].append((source, rating))
        standings = {
            path: ratings.standing_of(ratings.counted(own, voices), editions_of(self._text(path)))
            for path, own in sorted(lines.items())
            if any(rating.outcome in ("failed", "outdated") for _, rating in own)
        }
        return {
            path: standing for path, standing in standings.items() if standing.failed or standing.outdated
        }

    def _errors_met(self) -> Iterable[UsageRecord]:
        if not self._workspace.settings.record_queries:
            return ()  # the log may hold some from before the workspace stopped recording them
        return (use for use in self._usage.records(time.time() - _MET_SECONDS) if use.signature)

    def _look(self) -> None:
        blobs = self._tracked.snapshot()[1]
        for path in self._blobs.keys() - blobs.keys():
            self._review.forget(path)
        for path, blob in blobs.items():
            if self._stopping.is_set():
                return
            if self._blobs.get(path) != blob:
                self._review.see(path, self._text(path))
        self._blobs = blobs

    def _text(self, path: str) -> str:
        return publishable_text(self._vault, self._tracked, path)[0]


def _resolver(paths: Iterable[str]) -> Resolver:
    named = defaultdict(list)
    for path in paths:
        named[link_key(path)].append(path)
    return Resolver(lambda key: named.get(key, ()))
