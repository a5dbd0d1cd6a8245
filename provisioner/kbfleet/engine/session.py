"""The locks that one operation holds on the nodes, and its way to the state that they guard.

Locks are taken in this order, so that no two operations wait for each other: the workspaces' or
EVERYTHING, then PLATFORM, then STATE. A workspace's lock has the workspace's name.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from kbfleet.config.schema import FleetConfig
from kbfleet.domain.state import State
from kbfleet.domain.state_layout import WHOLE, StateScope
from kbfleet.engine.cluster_state import ClusterState, ReachableNodes
from kbfleet.engine.connections import Connections
from kbfleet.engine.events import Event, Progress
from kbfleet.engine.state_store import StateStore
from kbfleet.machines.node_locks import HoldLocks

EVERYTHING = "*"
PLATFORM = ":platform"  # the network, the firewall, the nodes' software and the templates
STATE = ":state"  # ids, addresses and the fleet file; never held across a step
POLL_SECONDS = 0.1


class FleetSession:
    def __init__(
        self,
        connections: Connections,
        cluster: ClusterState,
        locks: Mapping[str, HoldLocks],
        progress: Progress,
        began: float,
    ) -> None:
        self.connections, self.began = connections, began
        self.cluster, self._locks, self._progress = cluster, locks, progress
        self._held = {node: Counter[str]() for node in locks}
        self._asking = threading.Lock()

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

    def read(self, scope: StateScope = WHOLE) -> ReachableNodes:
        """Read the state as it is now."""
        return self.cluster.read(scope)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Keep everyone else from changing the state until the block ends."""
        self.acquire([STATE], quietly=True)
        try:
            yield
        finally:
            self.release([STATE])

    def store(self, saved: State) -> StateStore:
        return StateStore(saved, self._update)

    @contextmanager
    def changing(self, *workspaces: str) -> Iterator[State]:
        """Change the state as it is now. It holds only these workspaces."""
        with self.transaction():
            read = self.read(StateScope.records_of(*workspaces))
            yield read.state
            self.cluster.commit(read, read.state)

    def _update(self, workspaces: Collection[str], change: Callable[[State], State]) -> None:
        with self.transaction():
            read = self.read(StateScope.records_of(*workspaces))
            self.cluster.commit(read, change(read.state))

    def _take(self, node: str, names: Collection[str]) -> str:
        with self._asking:
            wanted = self._held[node] + Counter(names)
            rival = "" if wanted.keys() == self._held[node].keys() else self._locks[node](wanted.keys())
            if not rival:
                self._held[node] = wanted
            return rival


@contextmanager
def open_session(config: FleetConfig, connections: Connections, progress: Progress) -> Iterator[FleetSession]:
    """Open the locks of every node that answers, and has quorum if any has."""
    began = time.monotonic()
    cluster = ClusterState(config, connections.machines)
    with ExitStack() as stack:
        locks = {node: stack.enter_context(connections.machines.node(node).locks()) for node in cluster.nodes}
        stack.enter_context(cluster.kept_open())
        yield FleetSession(connections, cluster, locks, progress, began)
