"""The state during an operation, while others change other parts of it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kbfleet.domain.state import STATE_VERSION, State, WorkspaceRecord
from kbwire import __version__

Update = Callable[[Callable[[State], State]], None]  # replaces the nodes' state by what it makes of it


class StateStore:
    """One operation's view of the state. A save writes only what it has changed since the last one."""

    def __init__(self, saved: State, state: State, update: Update) -> None:
        self.state = state
        self._base = saved.model_dump()
        self._update = update
        self._changing = threading.RLock()
        self._saving = threading.Lock()
        self._changes = self._saved = 0

    @contextmanager
    def change(self) -> Iterator[State]:
        """Change the state. The change is on the nodes' disks when the block ends.

        Changes made at about the same time share one write.
        """
        with self._changing:
            yield self.state
            self._changes = number = self._changes + 1
        with self._saving:
            if self._saved < number:
                with self._changing:
                    number, ours = self._changes, self.state.model_dump()
                self._update(lambda theirs: merge_changes(self._base, ours, theirs))
                self._base, self._saved = ours, number

    def snapshot(self, workspace: str) -> WorkspaceRecord:
        with self._changing:
            return self.state.workspaces[workspace].model_copy(deep=True)


def merge_changes(base: dict[str, Any], ours: dict[str, Any], theirs: State) -> State:
    """Make in `theirs` the changes from `base` to `ours`. The locks keep two operations off one value."""
    current = theirs.model_dump()
    archives = [one for one in current["archives"] if one in ours["archives"] or one not in base["archives"]]
    archives += [one for one in ours["archives"] if one not in base["archives"] and one not in archives]
    merged = _merged(base, ours, current) | {"archives": archives, "serial": theirs.serial + 1}
    return State.model_validate(merged | {"version": STATE_VERSION, "release": __version__})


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
