"""Tokens, requests and refusals, by day in UTC and by agent."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kbnode.gateway.callers import Caller
from kbnode.gateway.counts import Counts, total
from kbnode.gateway.day_files import DayFiles
from kbnode.gateway.refusal import Refusal
from kbvault.store.bounded import remember
from kbvault.text.i18n import day_of
from kbwire.tasks import LONGEST_TASK_DAYS

log = logging.getLogger(__name__)
READ_SECONDS = 5  # for which a call waits for its workspace's figures
_DAYS_IN_MEMORY = LONGEST_TASK_DAYS + 2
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
    """The figures of the workspaces in use. They are read and changed in memory, inside `using`.

    A workspace's folder may lie on Ceph, which can stall, and may leave for another node and come back.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._books: dict[str, _Book] = {}

    @asynccontextmanager
    async def using(self, volume: str) -> AsyncIterator[None]:
        if volume not in self._books:
            self._books[volume] = _Book(DayFiles(self._folder / volume))
        book = self._books[volume]
        book.users += 1
        try:
            if not book.is_read:
                await asyncio.wait([book.work], timeout=READ_SECONDS)
            if not book.is_read:
                raise Refusal(503, "storage", "The gateway cannot read this workspace's counts yet. Retry.")
            yield
        finally:
            book.users -= 1

    def entry(self, caller: Caller, day: str) -> DayOfUse:
        """Return an agent's figures for a day, to be changed."""
        book = self._books[caller.workspace.volume]
        book.unsaved.add(day)
        use = book.days.setdefault(day, {}).setdefault(str(caller.agent.uid), DayOfUse(caller.name))
        use.agent = caller.name
        return use

    def recent_tokens(self, caller: Caller) -> dict[str, int]:
        """Return an agent's tokens by day, as far back as a task can last."""
        return {day: use.tokens for day, use in self._recent(caller.workspace.volume, caller.agent.uid)}

    def task_tokens(self, volume: str, uid: int, key: str) -> int:
        return sum(use.tasks.get(key, 0) for _, use in self._recent(volume, uid))

    def workspace_tokens(self, caller: Caller, day: str) -> int:
        """Agents that have left count too."""
        return sum(use.tokens for use in self._books[caller.workspace.volume].days.get(day, {}).values())

    def tend(self, served: Collection[str]) -> None:
        """Begin to save what has changed, and let go of the volumes that are no longer served."""
        for volume, book in list(self._books.items()):
            if not book.work.done():
                continue
            is_left = not book.users and (volume not in served or not book.is_read)
            if book.unsaved and not (is_left and book.has_failed):
                book.save()
            elif is_left:
                self._books.pop(volume).files.close()

    async def close(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._books:
                    self.tend(())
                    await asyncio.sleep(0.01)

    def _recent(self, volume: str, uid: int) -> Iterator[tuple[str, DayOfUse]]:
        for day in (day_of(time.time() - ago * 86400) for ago in range(LONGEST_TASK_DAYS + 1)):
            if use := self._books[volume].days.get(day, {}).get(str(uid)):
                yield day, use


class _Book:
    """One workspace's figures. It has one read or one save under way at most."""

    def __init__(self, files: DayFiles) -> None:
        self.files = files
        self.days: dict[str, dict[str, DayOfUse]] = {}
        self.unsaved: set[str] = set()
        self.users = 0
        self.is_read = self.has_failed = False
        self.work = asyncio.create_task(self._read())

    def save(self) -> None:
        self.work = asyncio.create_task(self._save())

    async def _read(self) -> None:
        try:
            days = await self.files.read(_DAYS_IN_MEMORY)
        except OSError as error:
            log.error("cannot read the usage: %s", error)
            return
        for day, agents in days.items():
            self.days[day] = {
                uid: DayOfUse(**use | {"refusals": Counter(use["refusals"])}) for uid, use in agents.items()
            }
        self.is_read = True

    async def _save(self) -> None:
        days, self.unsaved = self.unsaved, set()
        try:
            await self.files.save(
                {day: {uid: vars(use) for uid, use in self.days[day].items()} for day in days}
            )
        except OSError as error:
            if not self.has_failed:
                log.error("cannot save the usage: %s", error)
            self.unsaved |= days
            self.has_failed = True
        else:
            self.has_failed = False
            for old in {*sorted(self.days)[:-_DAYS_IN_MEMORY]} - days - self.unsaved:
                del self.days[old]
