"""The thread that loads a model and embeds in the background. Whatever befalls it, keywords still answer."""

import logging
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from kbvault.embedding.model_card import EXTRA_HINT, locate, read_card
from kbvault.errors import Unavailable
from kbvault.index.database import Database

if TYPE_CHECKING:
    from kbvault.search.semantic.embedder import Embedder

_log = logging.getLogger(__name__)
_RETRY_SECONDS = 10
_FEW_PIECES = 20  # a call waits for no more than these
_USABLE_SHARE = 0.9


class Progress(NamedTuple):
    embedded: int = 0  # pieces of text
    left: int = 0
    is_loaded: bool = False
    problem: str = ""

    @property
    def is_usable(self) -> bool:
        """Ranking by the meaning of only some notes would favour those."""
        is_nearly_done = self.left <= max(_FEW_PIECES, (1 - _USABLE_SHARE) * (self.embedded + self.left))
        return self.is_loaded and is_nearly_done and not self.problem


class Engine:
    def __init__(self, database: Database, cache: str, model: str) -> None:
        self.model = model
        self.embedder: Embedder | None = None
        self.progress = Progress()
        self._database, self._cache = database, cache
        self._state = threading.Condition()
        self._thread: threading.Thread | None = None
        self._is_behind = self._is_index_whole = self._closed = False
        self._seen: object = None  # the index's fingerprint at the last look
        self._retry_at = 0.0

    def wake(self) -> None:
        """Tell the thread that the index may have changed. It never blocks."""
        with self._state:
            self._is_behind = True
            if self._thread is None and not self._closed and time.monotonic() >= self._retry_at:
                self._thread = threading.Thread(target=self._work, name="embedder", daemon=True)
                self._thread.start()

    def catch_up(self, seconds: float, *, is_index_whole: bool = True, for_all: bool = False) -> Progress:
        """Wait so long for a few changes to be embedded; for a longer backlog, only if `for_all`."""
        is_stale = self._fingerprint() != self._seen
        with self._state:
            self._is_index_whole = is_index_whole
            if is_stale or self.progress.problem:
                self.wake()
            self._state.wait_for(
                lambda: self._thread is None or (not for_all and self.progress.left > _FEW_PIECES), seconds
            )
            return self.progress

    def await_model(self) -> None:
        with self._state:
            self._state.wait_for(lambda: self._thread is None or self.progress.is_loaded)

    def close(self) -> None:
        """Stop after the step under way: a thread inside the model at exit would abort the process."""
        with self._state:
            self._closed = True
            self._state.wait_for(lambda: self._thread is None)
        if self.embedder is not None:
            self.embedder.close()

    def _work(self) -> None:
        try:
            embedder = self.embedder = self.embedder or self._load()
            while self._take_turn(embedder):
                pass
        except Exception as error:  # the libraries' own errors derive straight from Exception
            problem = str(error) if isinstance(error, Unavailable) else f"it failed ({str(error)[:200]})"
            if problem != self.progress.problem:
                _log.warning("Search by meaning is off: %s", problem)
            with self._state:
                self.progress = self.progress._replace(problem=problem)
                self._thread, self._seen, self._retry_at = None, None, time.monotonic() + _RETRY_SECONDS
                self._state.notify_all()

    def _take_turn(self, embedder: "Embedder") -> bool:
        with self._state:
            is_behind, self._is_behind = self._is_behind, False
        if is_behind and (fingerprint := self._fingerprint()) != self._seen:
            embedder.look()
            self._seen = fingerprint
        else:
            embedder.step()
        if self._is_index_whole:
            embedder.prune_cache()
        with self._state:
            self.progress = Progress(len(embedder.vectors), embedder.backlog, is_loaded=True)
            if self._closed or not (self._is_behind or embedder.backlog):
                self._thread = None
            self._state.notify_all()
            return self._thread is not None

    def _fingerprint(self) -> object:
        """A new note raises the first of these, and a changed or deleted one the second."""
        return self._database.value("SELECT max(id) FROM files"), self._database.state("changes")

    def _load(self) -> "Embedder":
        folder = locate(self._cache, self.model)
        card = read_card(folder)
        try:
            from kbvault.search.semantic.embedder import Embedder
        except ImportError as error:
            raise Unavailable(f"{error.name} cannot be imported. {EXTRA_HINT.rstrip('.')}") from None
        return Embedder(self._database, folder, card)


class Switch:
    """Holds the engine for the model that the settings name now, if any."""

    def __init__(self, database: Database, cache: str) -> None:
        self._database, self._cache = database, cache
        self._lock = threading.Lock()
        self._engine: Engine | None = None

    def to(self, model: str | None) -> Engine | None:
        with self._lock:
            if self._engine is not None and self._engine.model != model:
                self._engine.close()
                self._engine = None
            if self._engine is None and model is not None:
                self._engine = Engine(self._database, self._cache, model)
                self._engine.wake()
            return self._engine

    def wake(self) -> None:
        if engine := self._engine:
            engine.wake()
