"""The locks that one operation holds on the nodes, and its way to the state that they guard.

Locks are taken in this order, so that no two operations wait for each other: the workspaces' or
EVERYTHING, then PLATFORM, then STATE. A workspace's lock has the workspace's name.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from kbfleet.config.literal_keys import replaces_keys
from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State, merge_states, parse_state
from kbfleet.engine.connections import Connections, ReachableNodes, reach_nodes
from kbfleet.engine.events import Event, Progress
from kbfleet.engine.state_store import StateStore
from kbfleet.machines.node_locks import HoldLocks
from kbfleet.util.concurrency import each

EVERYTHING = "*"
PLATFORM = ":platform"  # the network, the firewall, the nodes' software and the templates
STATE = ":state"  # ids, addresses and the fleet file; never held across a step
POLL_SECONDS = 0.1


class FleetSession:
    def __init__(
        self,
        fleet: str,
        connections: Connections,
        reach: ReachableNodes,
        locks: Mapping[str, HoldLocks],
        progress: Progress,
        began: float,
    ) -> None:
        self.connections, self.began = connections, began
        self.first_seen = reach.state  # before any lock was held
        self._fleet, self._reach, self._locks, self._progress = fleet, reach, locks, progress
        self._held = {node: Counter[str]() for node in locks}
        self._asking = threading.Lock()
        self._fleet_files: dict[str, str] = {}  # what each node held when the state was last read

    def acquire(self, names: Collection[str], *, quietly: bool = False) -> None:
        """Wait for these locks on every node. A lock is let go once released as often as it was acquired."""
        told = ""
        for node in self._locks:
            while rival := self._take(node, names):
                if rival != told and not quietly:
                    self._progress(Event("lock", "waiting", told := rival))
                self.connections.clock.pause(POLL_SECONDS)

    def reserve(self, name: str) -> bool:
        """Take a lock for the rest of the operation, unless someone has it."""
        return not any(self._take(node, [name]) for node in self._locks)

    def release(self, names: Collection[str]) -> None:
        for node, hold in self._locks.items():
            with self._asking:
                before, self._held[node] = self._held[node], self._held[node] - Counter(names)
                if before.keys() != self._held[node].keys():
                    hold(self._held[node].keys())

    def read(self) -> ReachableNodes:
        """Read the state as it is now."""
        machines = self.connections.machines
        texts = each(lambda node: machines.node(node).read_state(), self._locks)
        copies = {node: parse_state(text, self._fleet, node) for node, text in texts.items()}
        self._fleet_files = {node: copy.fleet_file for node, copy in copies.items()}
        return replace(self._reach, state=merge_states(copies))

    @contextmanager
    def transaction(self) -> Iterator[State]:
        """Read the state, which nobody else changes until the block ends."""
        self.acquire([STATE], quietly=True)
        try:
            yield self.read().state
        finally:
            self.release([STATE])

    def store(self, saved: State, state: State) -> StateStore:
        """Make the store of `state`, which was derived from `saved`."""
        return StateStore(saved, state, self._update)

    @contextmanager
    def changing(self) -> Iterator[State]:
        """Change the state as it is now."""
        with self.transaction() as state, self.store(state, state).change():
            yield state

    def _update(self, change: Callable[[State], State]) -> None:
        with self.transaction() as state:
            changed = change(state)
            text = changed.model_dump_json(indent=1)

            def save(node: str) -> None:
                machine = self.connections.machines.node(node)
                machine.save_state(text)
                if replaces_keys(self._fleet_files[node], changed.fleet_file):
                    machine.save_state(text)  # the first save moved the keys to state.json.previous

            each(save, self._locks)

    def _take(self, node: str, names: Collection[str]) -> str:
        with self._asking:
            wanted = self._held[node] + Counter(names)
            rival = "" if wanted.keys() == self._held[node].keys() else self._locks[node](wanted.keys())
            if not rival:
                self._held[node] = wanted
            return rival


@contextmanager
def open_session(config: FleetConfig, connections: Connections, progress: Progress) -> Iterator[FleetSession]:
    """Open the locks of every node that answers."""
    began = time.monotonic()
    reach = reach_nodes(config, connections.machines)
    with ExitStack() as stack:
        locks = {node: stack.enter_context(connections.machines.node(node).locks()) for node in reach.nodes}
        yield FleetSession(config.name, connections, reach, locks, progress, began)
