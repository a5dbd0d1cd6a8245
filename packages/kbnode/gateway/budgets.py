"""The three budgets that a call to a model must fit: its agent's, its workspace's and its task's."""

import json
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kbnode.gateway.callers import Caller
from kbnode.gateway.ledger import Ledger
from kbnode.gateway.refusal import Refusal
from kbwire.tasks.counts import RunningTask, TaskCount


@dataclass(frozen=True)
class _Budget:
    owner: Hashable
    limit: int | None
    charged: int
    refusal: str


@dataclass
class _UnderWay:
    calls: int = 0
    advanced: int = 0  # tokens in the ledger that the provider has not counted yet
    reserved: int = 0  # the most that these calls can cost


class Budgets:
    def __init__(self, ledger: Ledger, running: Path | None) -> None:
        self._ledger, self._running = ledger, running
        self._under_way: dict[Hashable, _UnderWay] = {}

    def task_of(self, caller: Caller) -> RunningTask | None:
        if self._running:
            with suppress(OSError, ValueError):
                text = (self._running / f"{caller.agent.uid}.json").read_bytes()
                return RunningTask.from_dict(json.loads(text))
        return None

    def count(self, volume: str, uid: int, key: str) -> TaskCount:
        return TaskCount(self._ledger.task_tokens(volume, uid, key), is_final=key not in self._under_way)

    def is_spent(self, caller: Caller, day: str) -> bool:
        try:
            self.admit(caller, None, day)
        except Refusal as refusal:
            return refusal.reason == "budget"
        return False

    def admit(self, caller: Caller, task: RunningTask | None, day: str) -> list[Hashable]:
        """Return whose budgets the call counts for. Only the last call admitted can go past one."""
        budgets = list(self._budgets(caller, task, day))
        limited = [
            (one, one.limit, self._under_way.get(one.owner, _UnderWay()))
            for one in budgets
            if one.limit is not None
        ]
        for budget, limit, calls in limited:
            if budget.charged - calls.advanced >= limit:
                raise Refusal(402, "budget", budget.refusal.format(limit))
        if any(one.charged - calls.advanced + calls.reserved >= limit for one, limit, calls in limited):
            raise Refusal(429, "concurrency", "The calls under way may spend the budget. Retry after them.")
        return [budget.owner for budget in budgets]

    @contextmanager
    def reserving(self, owners: list[Hashable], advanced: int, most: int) -> Iterator[None]:
        def add(sign: int) -> None:
            for owner in owners:
                calls = self._under_way.setdefault(owner, _UnderWay())
                calls.calls += sign
                calls.advanced += sign * advanced
                calls.reserved += sign * most
                if not calls.calls:
                    del self._under_way[owner]

        add(1)
        try:
            yield
        finally:
            add(-1)

    def _budgets(self, caller: Caller, task: RunningTask | None, day: str) -> Iterator[_Budget]:
        workspace, uid = caller.workspace, caller.agent.uid
        daily = (
            "%s has spent its budget of {:,} tokens for today. It starts again at midnight UTC. "
            f"An operator can raise `workspaces.{workspace.name}.budget.%s` in the fleet file."
        )
        own, together = self._ledger.entry(caller, day).tokens, self._ledger.workspace_tokens(caller, day)
        yield _Budget(uid, workspace.tokens_per_day, own, daily % (caller.name, "tokens_per_day"))
        refusal = daily % (f"The workspace {workspace.name}", "workspace_tokens_per_day")
        yield _Budget(workspace.volume, workspace.workspace_tokens_per_day, together, refusal)
        if task:
            refusal = "This task has spent its budget of {:,} tokens. Resume it with a new `--budget`."
            yield _Budget(
                task.key, task.budget, self._ledger.task_tokens(workspace.volume, uid, task.key), refusal
            )
