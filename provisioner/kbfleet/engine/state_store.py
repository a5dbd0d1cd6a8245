"""The state during an operation, while others change other parts of it."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kbfleet.domain.state import State, WorkspaceRecord

# Reads the state with these workspaces, and replaces it by what the function makes of it.
Update = Callable[[Collection[str], Callable[[State], State]], None]


class StateStore:
    """One operation's view of the state. A save writes only what it has changed since the last one."""

    def __init__(self, saved: State, update: Update) -> None:
        self.state = saved
        self._base = saved.model_dump()
        self._update = update
        self._changing = threading.RLock()
        self._saving = threading.Lock()
        self._changes = self._saved = 0

    @contextmanager
    def change(self) -> Iterator[State]:
        """Change the state. The change is saved when the block ends.

        Changes made at about the same time share one write.
        """
        with self._changing:
            yield self.state
            self._changes = number = self._changes + 1
        with self._saving:
            if self._saved < number:
                with self._changing:
                    number, ours = self._changes, self.state.model_dump()
                self._update(_changed_workspaces(self._base, ours), partial(merge_changes, self._base, ours))
                self._base, self._saved = ours, number

    def snapshot(self, workspace: str) -> WorkspaceRecord:
        with self._changing:
            return self.state.workspaces[workspace].model_copy(deep=True)


def _changed_workspaces(base: dict[str, Any], ours: dict[str, Any]) -> set[str]:
    old, new = base["workspaces"], ours["workspaces"]
    before, now = ({(one["workspace"], one["volume"]) for one in side["archives"]} for side in (base, ours))
    return {name for name in old | new if old.get(name) != new.get(name)} | {name for name, _ in before ^ now}


def merge_changes(base: dict[str, Any], ours: dict[str, Any], theirs: State) -> State:
    """Make in `theirs` the changes from `base` to `ours`. The locks keep two operations off one value."""
    current = theirs.model_dump()
    archives = [one for one in current["archives"] if one in ours["archives"] or one not in base["archives"]]
    archives += [one for one in ours["archives"] if one not in base["archives"] and one not in archives]
    return State.model_validate(_merged(base, ours, current) | {"archives": archives})


def _merged(base: Any, ours: Any, theirs: Any) -> Any:
    if ours == base:
        return theirs
    if not all(isinstance(side, dict) for side in (base, ours, theirs)):
        return ours
    kept = {key: value for key, value in theirs.items() if key in ours or key not in base}
    return kept | {
        key: _merged(base.get(key), value, theirs.get(key))
        for key, value in ours.items()
        if key not in base or value != base[key]
    }
