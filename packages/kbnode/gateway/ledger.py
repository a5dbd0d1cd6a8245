"""Tokens, requests and refusals, by day in UTC and by agent. A workspace has one file a day."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kbnode.gateway.callers import Caller
from kbnode.gateway.counts import Counts, total
from kbvault.store import state_files
from kbvault.store.bounded import remember
from kbvault.text.i18n import day_of
from kbwire.tasks import LONGEST_TASK_DAYS

KEPT_DAYS = 400
MOST_MODELS = 50  # for an agent and a day, since a guest can make up names
_MOST_TASKS = 200  # likewise; the task service takes a count as soon as it is final
_MODEL_NAME = re.compile(r"[\w./:@+-]{1,200}", re.ASCII)
_OTHER_MODELS = "other"


@dataclass
class DayOfUse:
    agent: str
    tokens: int = 0
    requests: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    models: dict[str, dict[str, int]] = field(default_factory=dict)  # the tokens again, by model and kind
    tasks: dict[str, int] = field(default_factory=dict)  # and those of its latest tasks, by their keys

    def charge(self, counts: Counts, task: str, sign: int = 1) -> None:
        if task:
            remember(self.tasks, task, self.tasks.get(task, 0) + sign * total(counts), _MOST_TASKS)
        for model, kinds in counts.items():
            name = model if _MODEL_NAME.fullmatch(model) else _OTHER_MODELS
            if name not in self.models and (sign < 0 or len(self.models) >= MOST_MODELS):
                name = _OTHER_MODELS
            counted = Counter(self.models.pop(name, {}))
            counted.update({kind: sign * tokens for kind, tokens in kinds.items()})
            self.models |= {name: dict(+counted)} if +counted else {}
            self.tokens += sign * kinds.total()

    def refund(self, counts: Counts, task: str) -> None:
        self.charge(counts, task, -1)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[Path, dict[str, DayOfUse]] = {}
        self._unsaved: set[Path] = set()

    def entry(self, caller: Caller, day: str) -> DayOfUse:
        """Return an agent's figures for a day, to be changed."""
        self._unsaved.add(file := self._file(caller.workspace.volume, day))
        use = self._agents_in(file).setdefault(str(caller.agent.uid), DayOfUse(caller.name))
        use.agent = caller.name
        return use

    def recent_tokens(self, caller: Caller) -> dict[str, int]:
        """Return an agent's tokens by day, as far back as a task can last."""
        return {day: use.tokens for day, use in self._recent(caller.workspace.volume, caller.agent.uid)}

    def task_tokens(self, volume: str, uid: int, key: str) -> int:
        return sum(use.tasks.get(key, 0) for _, use in self._recent(volume, uid))

    def workspace_tokens(self, caller: Caller, day: str) -> int:
        """Agents that have left count too."""
        return sum(use.tokens for use in self._agents_in(self._file(caller.workspace.volume, day)).values())

    def save(self) -> None:
        for file in sorted(self._unsaved):
            file.parent.mkdir(exist_ok=True)
            state_files.save(file, {"agents": {uid: vars(use) for uid, use in self._files[file].items()}})
            self._unsaved.remove(file)

    def _recent(self, volume: str, uid: int) -> Iterator[tuple[str, DayOfUse]]:
        for day in (day_of(time.time() - ago * 86400) for ago in range(LONGEST_TASK_DAYS + 1)):
            if use := self._agents_in(self._file(volume, day)).get(str(uid)):
                yield day, use

    def _file(self, volume: str, day: str) -> Path:
        return self._folder / volume / f"{day}.json"

    def _agents_in(self, file: Path) -> dict[str, DayOfUse]:
        if file not in self._files:
            saved = state_files.load(file).get("agents", {})
            self._files[file] = {
                uid: DayOfUse(**use | {"refusals": Counter(use["refusals"])}) for uid, use in saved.items()
            }
            for old in sorted(file.parent.glob("*.json"))[:-KEPT_DAYS]:
                old.unlink()
        return self._files[file]
