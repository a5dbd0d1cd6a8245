"""Counts how notes are used, from the records of agent sessions."""

from collections import deque

from kbvault.memory.rules import places
from kbvault.memory.rules.properties import DAY
from kbvault.store.bounded import remember
from kbvault.store.settings import MemorySettings

MOST_HOT_NOTES = 200
_USES_RANKED = 50
# Records are claims by untrusted machines, so what they can make us remember is bounded.
_MOST_PATHS = 20_000
_MOST_SESSIONS = 2000


class Tally:
    def __init__(self, settings: MemorySettings) -> None:
        self._settings = settings
        self._uses: dict[str, deque[float]] = {}
        self._sessions: dict[str, float] = {}
        self._session_count = 0
        self._starts: deque[float] = deque(maxlen=settings.experimental_sessions)
        self._profile_uses: dict[str, int] = {}  # the session count at the latest

    def add(self, time: float, session: str, event: str, path: str = "", old_path: str = "") -> None:
        """Count one record. They must come oldest first."""
        if event == "start" and session not in self._sessions:
            remember(self._sessions, session, time, _MOST_SESSIONS)
            self._starts.append(time)
            self._session_count += 1
        elif event in ("read", "write"):
            times = self._uses.get(path) or deque(maxlen=max(_USES_RANKED, self._settings.hot_uses))
            times.append(time)
            remember(self._uses, path, times, _MOST_PATHS)
        elif event == "move" and old_path in self._uses:
            self._uses[path] = self._uses.pop(old_path)
        elif event == "delete":
            self._uses.pop(path, None)
        if path and places.is_profile(path):
            remember(self._profile_uses, path, self._session_count, _MOST_PATHS)

    def hot(self, now: float) -> list[str]:
        """List the hot notes, most used first."""
        since, enough = now - self._settings.hot_days * DAY, self._settings.hot_uses
        counts = {
            path: sum(time > since for time in times)
            for path, times in self._uses.items()
            if len(times) >= enough and times[-enough] > since
        }
        return sorted(counts, key=lambda path: (-counts[path], path))

    def is_unused(self, profile: str, modified: float) -> bool:
        """Check whether enough sessions have begun since it was last changed or read."""
        enough = self._settings.experimental_sessions
        since_use = self._session_count - self._profile_uses.get(profile, 0)
        return since_use >= enough and self._starts[0] >= int(modified)

    def sessions_since(self, time: float) -> set[str]:
        return {session for session, start in self._sessions.items() if start >= int(time)}
