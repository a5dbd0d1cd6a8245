"""Takes a request to the node that has its workspace's queue. While all answer, it reads no state."""

from collections.abc import Callable
from typing import TypeVar

import stamina

from kbfleet.config.schema import FleetConfig
from kbfleet.errors import DeadlineError, KbfleetError, KeeperError, SshError
from kbfleet.machines.protocols import Machines
from kbfleet.vaults.keeper_client import HostOf, KeeperOfOtherRelease, KeeperSilent, NoQueue, QueueClient

T = TypeVar("T")


def is_passing(error: BaseException) -> bool:
    return isinstance(error, KeeperError | SshError | DeadlineError) and not isinstance(
        error, KeeperOfOtherRelease | NoQueue
    )


# A long wait outlasts a restart of the service, or a break in the network.
patiently = stamina.retry(on=is_passing, attempts=None, timeout=300, wait_max=2.0)


class QueueRouter:
    def __init__(
        self, config: Callable[[], FleetConfig], machines: Callable[[], Machines], host_of: HostOf
    ) -> None:
        self._config, self._machines, self._host_of = config, machines, host_of
        self._last_found: dict[str, str] = {}

    def nodes(self) -> list[str]:
        return sorted(self._config().nodes)

    def client(self, node: str) -> QueueClient:
        return QueueClient(self._machines().node(node).shell, self._config().name)

    def node_of(self, workspace: str) -> str:
        """Name the node that last answered for a workspace."""
        return self._last_found[workspace]

    @stamina.retry(on=(KeeperSilent, SshError), attempts=3, timeout=None, wait_initial=1.0)
    def ask(self, workspace: str, exchange: Callable[[QueueClient], T]) -> T:
        """Raise `NoQueue` only if the workspace's own node says so."""
        declared = self._config().workspaces.get(workspace)
        likely = self._last_found.get(workspace) or (declared.node if declared else None)
        failure: KbfleetError | None = None
        without_it = []
        for node in sorted(self.nodes(), key=lambda node: node != likely):
            try:
                answer = exchange(self.client(node))
            except NoQueue:
                without_it.append(self._machines().node(node).shell)
                continue
            except (SshError, DeadlineError) as error:
                failure = error
                continue
            self._last_found[workspace] = node
            return answer
        if failure and not (without_it and self._host_of(workspace) in without_it):
            raise failure
        raise NoQueue(f"{workspace} has no queue.")
