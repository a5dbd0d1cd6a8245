"""When a done todo may leave: once the session that ticked it is over, and by the next."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from kbvault.memory.rules.lifetimes import key_of


@dataclass
class Tick:
    time: float  # of the change that made it
    seen: float
    copies: int  # the same todo can be done twice
    sessions: list[str] | None = None  # those that may have ticked it, once their records are in

    def is_due(self, active: Set[str], ended: Set[str], started_since: Set[str]) -> bool:
        """Check whether a done todo may leave.

        A session that is merely silent may come back, so then it takes a new one.
        """
        if self.sessions is None or not active.isdisjoint(self.sessions):
            return False
        is_over = bool(self.sessions) and ended >= set(self.sessions)
        return is_over or bool(started_since - set(self.sessions))


class Ticks:
    """The done todos of each note, by a digest of their text."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.notes = {
            path: {key: Tick(**tick) for key, tick in ticks.items()} for path, ticks in saved.items()
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            path: {key: dict(vars(tick)) for key, tick in ticks.items()} for path, ticks in self.notes.items()
        }

    def see(self, path: str, todos: list[str], modified: float, now: float) -> None:
        known = self.notes.pop(path, {})
        for key, copies in Counter(map(key_of, todos)).items():
            tick = known.get(key)
            if tick is None or copies > tick.copies:
                tick = Tick(min(modified, now), now, copies)
            tick.copies = copies
            self.notes.setdefault(path, {})[key] = tick
