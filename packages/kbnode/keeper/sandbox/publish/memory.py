"""The keeper's part: upkeep when it is due, temperature and the indexes. With no news, a turn does no I/O."""

import logging
import threading
import time
from dataclasses import dataclass

from kbnode.keeper.sandbox.history.commits import History
from kbnode.keeper.sandbox.history.tracked import TrackedNotes
from kbnode.keeper.sandbox.publish.publisher import Publisher
from kbnode.keeper.sandbox.publish.reading import publishable_text
from kbnode.keeper.sandbox.publish.usage import UsageLog
from kbnode.keeper.sandbox.timings import Timings
from kbnode.keeper.workspace import Workspace
from kbvault.errors import LockTimeout, NotANote
from kbvault.markdown.note import parse_note
from kbvault.memory.rules import lifetimes, places
from kbvault.memory.rules.marks import StateMark
from kbvault.memory.temperature.overview import Overview
from kbvault.memory.temperature.tally import Tally
from kbvault.memory.upkeep.ticks import Tick, Ticks
from kbvault.memory.upkeep.upkeep import Upkeep
from kbvault.store import state_files
from kbvault.store.bounded import remember
from kbvault.store.files import ChangedMeanwhile, VaultDir
from kbwire.keeper.messages import UsageRecord

log = logging.getLogger(__name__)
_CLAIM_SECONDS = 10.0  # how long before a change is seen its writer's record may have come
_QUIET_SECONDS = 300.0  # a project note is not compressed under the hands of its writer
_COOLING_SECONDS = 3600.0
_RETRY_SECONDS = 60.0
_MOST_REMEMBERED = 2000


@dataclass
class MemoryJob:
    _workspace: Workspace
    _vault: VaultDir
    _timings: Timings
    _tracked: TrackedNotes
    _history: History
    _usage: UsageLog
    _publisher: Publisher
    _stopping: threading.Event

    def __post_init__(self) -> None:
        settings = self._workspace.settings
        self._file = self._workspace.state / "upkeep.json"
        self._saved = state_files.load(self._file)
        self._ticks = Ticks(self._saved.get("ticks", {}))
        marks = {path: StateMark(*mark) for path, mark in self._saved.get("marks", {}).items()}
        self._overview = Overview(settings, marks)
        self._upkeep = Upkeep(self._vault, settings, skips_oversized=True)
        self._blobs = dict.fromkeys([*marks, *self._ticks.notes], "")
        self._projects: dict[str, float] = {}  # when each was seen to change
        self._changes_seen = -1
        self._news: object = None
        self._failure: OSError | None = None
        self._started = time.time()
        self._wake_at = self._publish_at = 0.0
        self._lock = threading.Lock()  # for what follows, which the spool's reader feeds
        self._tally = Tally(settings.memory)
        self._writers: dict[str, dict[str, float]] = {}
        self._ended: dict[str, float] = {}
        self._records = 0
        self._usage.subscribe(self._hear)

    def turn(self) -> None:
        now = time.time()
        news = (self._tracked.changes, self._records, set(self._usage.active()))
        if news == self._news and now < self._wake_at:
            return
        self._news, self._wake_at = news, now + _RETRY_SECONDS
        self._look(now)
        if self._stopping.is_set():
            return
        self._wake_at = now + _COOLING_SECONDS
        try:
            self._publish(now)
            self._failure = None
            self._tidy(now)
            if self._failure:  # only once the other notes have had their turn
                raise self._failure
        except LockTimeout:
            self._wake_by(now)
        except Exception:
            self._wake_by(now + _RETRY_SECONDS)
            raise
        finally:
            state = {"ticks": self._ticks.to_dict(), "marks": dict(self._overview.marks)}
            if state != self._saved:
                state_files.save(self._file, state)
                self._saved = state

    def _wake_by(self, moment: float) -> None:
        self._wake_at = min(self._wake_at, moment)

    def _hear(self, use: UsageRecord) -> None:
        with self._lock:
            self._records += use.event not in ("search", "error")
            self._tally.add(use.time, use.session, use.event, use.path, use.old_path)
            if use.event == "end":
                remember(self._ended, use.session, use.time, _MOST_REMEMBERED)
            elif use.event == "write" and (places.is_todo(use.path) or places.is_project(use.path)):
                writers = self._writers.get(use.path, {})
                remember(writers, use.session, use.time, 20)
                remember(self._writers, use.path, writers, _MOST_REMEMBERED)

    def _look(self, now: float) -> None:
        """Read the notes that have changed."""
        if self._tracked.changes == self._changes_seen:
            return
        changes, blobs = self._tracked.snapshot()
        for path in self._blobs.keys() - blobs.keys():
            self._overview.forget(path)
            self._ticks.notes.pop(path, None)
        for path in [path for path, blob in blobs.items() if self._blobs.get(path) != blob]:
            if self._stopping.is_set():
                return
            text, modified = self._read(path)
            self._overview.see(path, text, min(modified, time.time()))
            if places.is_todo(path):
                note = parse_note(text)
                todos = [] if lifetimes.is_oversized(note) else lifetimes.done_todos(note)
                self._ticks.see(path, [entry.text for entry in todos], modified, now)
            elif places.is_project(path):
                self._projects[path] = now
        self._changes_seen, self._blobs = changes, blobs

    def _read(self, path: str) -> tuple[str, float]:
        return publishable_text(self._vault, self._tracked, path)

    def _publish(self, now: float) -> None:
        """However busy the vault, this takes a hundredth of the time at most."""
        if now < self._publish_at:
            self._wake_by(self._publish_at)
            return
        began = time.thread_time()
        with self._lock:
            hot, unused = self._tally.hot(now), self._overview.unused_profiles(self._tally)
        pages = self._overview.pages(hot, unused, lambda path: parse_note(self._read(path)[0]).title)
        self._publish_at = now + 100 * (time.thread_time() - began)
        for path, text in pages.items():
            self._publisher.publish(path, text)

    def _tidy(self, now: float) -> None:
        settling = self._timings.commit + 0.5  # for the writer's record and the commit
        active = set(self._usage.active())
        for path, ticks in list(self._ticks.notes.items()):
            unsettled = [tick for tick in ticks.values() if tick.sessions is None]
            for seen in {tick.seen for tick in unsettled}:
                batch = [tick for tick in unsettled if tick.seen == seen]
                if now < seen + settling:
                    self._wake_by(seen + settling)
                    continue
                sessions = sorted(self._tickers(path, batch[0]))
                for tick in batch:
                    tick.sessions = sessions
            with self._lock:
                later = {time: self._tally.sessions_since(time) for time in {t.time for t in ticks.values()}}
                due = {
                    key
                    for key, tick in ticks.items()
                    if tick.is_due(active, self._ended.keys(), later[tick.time])
                }
            if due and self._run(path, now, {key: ticks[key].copies for key in due}):
                self._ticks.notes[path] = {key: tick for key, tick in ticks.items() if key not in due}
        for path, seen in list(self._projects.items()):
            is_in_hand = not active.isdisjoint(self._writers_since(path, seen - _CLAIM_SECONDS))
            ready_at = seen + (_QUIET_SECONDS if is_in_hand else settling)
            if now < ready_at:
                self._wake_by(ready_at)
            elif self._run(path, now, {}):
                del self._projects[path]

    def _writers_since(self, path: str, since: float) -> set[str]:
        with self._lock:
            return {session for session, when in self._writers.get(path, {}).items() if when >= since}

    def _tickers(self, path: str, tick: Tick) -> set[str]:
        """The sessions that say they wrote the note then; failing that, all that could have."""
        sessions = self._usage.active()
        # A session's first record comes a moment after its start.
        could = {key for key, session in sessions.items() if session.started <= tick.time + 1}
        if tick.time < self._started - _CLAIM_SECONDS:
            return could  # we were not watching, and several writers may have followed one another
        if claimed := self._writers_since(path, tick.time - _CLAIM_SECONDS):
            return claimed
        commits = self._history.log(path=path, since=int(tick.time - _CLAIM_SECONDS))
        authors = {commit.author.name for commit in commits}
        if commits and commits[0].changes[0].new == self._blobs.get(path) and "" not in authors:
            return {key for key in could if sessions[key].agent in authors}
        return could

    def _run(self, path: str, now: float, due: dict[str, int]) -> bool:
        """False if it is worth trying again."""
        try:
            self._upkeep.run(path, now, self._timings.lock, due)
        except (ChangedMeanwhile, BlockingIOError):
            self._wake_by(now)
            return False
        except (NotANote, NotADirectoryError) as error:
            log.warning("cannot tidy %a: %s", path[:200], error)
        except OSError as error:
            self._failure = error
            return False
        return True
