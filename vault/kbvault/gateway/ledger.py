"""Tokens, requests and refusals, by day in UTC and by agent. Each day is one file."""

import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kbvault.api.services import LONGEST_TASK_DAYS
from kbvault.gateway.callers import Caller
from kbvault.store import state_files
from kbvault.text.i18n import day_of

KEPT_DAYS = 400


@dataclass
class DayOfUse:
    agent: str
    tokens: int = 0
    requests: int = 0
    refusals: Counter[str] = field(default_factory=Counter)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._days: dict[str, dict[str, DayOfUse]] = {}
        self._unsaved: set[str] = set()

    def entry(self, caller: Caller, day: str) -> DayOfUse:
        """Return an agent's figures for a day, to be changed."""
        self._unsaved.add(day)
        use = self._day(day).setdefault(str(caller.agent.uid), DayOfUse(caller.name))
        use.agent = caller.name
        return use

    def recent_tokens(self, caller: Caller) -> dict[str, int]:
        """Return an agent's tokens by day, as far back as a task can last."""
        days = (day_of(time.time() - ago * 86400) for ago in range(LONGEST_TASK_DAYS + 1))
        return {day: use.tokens for day in days if (use := self._day(day).get(str(caller.agent.uid)))}

    def save(self) -> None:
        for day in sorted(self._unsaved):
            agents = {uid: vars(use) for uid, use in self._days[day].items()}
            state_files.save(self._folder / f"{day}.json", {"agents": agents})
            self._unsaved.remove(day)

    def _day(self, day: str) -> dict[str, DayOfUse]:
        if day not in self._days:
            saved = state_files.load(self._folder / f"{day}.json").get("agents", {})
            self._days[day] = {
                uid: DayOfUse(**use | {"refusals": Counter(use["refusals"])}) for uid, use in saved.items()
            }
            for old in sorted(self._folder.glob("*.json"))[:-KEPT_DAYS]:
                old.unlink()
        return self._days[day]
