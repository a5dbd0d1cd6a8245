"""Publishes the last author of each note."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from kbnode.keeper.sandbox.history.commits import MAIN, Commit, History
from kbnode.keeper.sandbox.history.recorder import Recorder
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbvault.store import authors
from kbvault.store.authors import Byline
from kbvault.store.files import DISK_FULL, ignoring

_FIRST_PAGE, _LARGEST_PAGE = 10, 2000  # of commits


@dataclass
class AuthorsJob:
    """Reads the whole history once, then only its new commits. With no news, a turn does no I/O."""

    _history: History
    _recorder: Recorder
    _tracked: TrackedNotes
    _publisher: Publisher
    _stopping: threading.Event

    def __post_init__(self) -> None:
        self._last: dict[str, tuple[str, Byline]] = {}  # by path; a deleted note has no key
        self._head = ""
        self._news: object = None
        self._next_turn = 0.0

    def turn(self) -> None:
        news = (self._tracked.changes, self._recorder.last_commit_time, self._recorder.size)
        if news == self._news or time.monotonic() < self._next_turn:
            return
        self._catch_up()
        if self._stopping.is_set():
            return
        began = time.thread_time()
        with ignoring(DISK_FULL):
            self._publisher.publish(authors.FILE, authors.encode(dict(self._last.values())))
            self._news = news
        self._next_turn = time.monotonic() + 100 * (time.thread_time() - began)  # a hundredth of the time

    def _catch_up(self) -> None:
        newer: dict[str, tuple[str, Byline]] = {}
        head, older = "", {}  # unless the last head is met: a purge or a trim rewrites the history
        for commit in newest_first(self._history, self._stopping):
            head = head or commit.id
            if commit.id == self._head:
                older = self._last
                break
            byline = Byline(commit.author.name, commit.author.evidence)
            for path, _old, blob in commit.changes:
                if path not in newer:
                    newer[path] = authors.revision_key(path, blob) if blob else "", byline
        self._head, self._last = head, {path: last for path, last in (older | newer).items() if last[0]}


def newest_first(history: History, stopping: threading.Event) -> Iterator[Commit]:
    """A page at a time, so that a long history takes neither memory nor the lock."""
    start, size = MAIN, _FIRST_PAGE
    while not stopping.is_set():
        with history.lock:
            page = history.log(start=start, limit=size + 1)
        yield from page[:size]
        if len(page) <= size:
            return
        start, size = page[size].id, min(10 * size, _LARGEST_PAGE)
