"""The queues of a node, as the provisioner's files describe them, and which agent has which address.

An address counts only while its vault is exported to it. So no VM gets a task before its firewall has been
checked, and none that is in quarantine.
"""

import json
import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kbnode.tasks.news import News
from kbnode.tasks.places import TaskPlaces
from kbnode.tasks.queue import TaskQueue
from kbvault.errors import OperationFailed
from kbvault.store.files import stamp
from kbwire.services import GatewayAgent
from kbwire.tasks.description import QueueDescription

log = logging.getLogger(__name__)
_CLOCK_SECONDS = 0.1  # a folder's time is coarse: two changes this close may share one


class Queues:
    def __init__(self, places: TaskPlaces, news: News, on_opened: Callable[[TaskQueue], None]) -> None:
        self._places, self._news, self._on_opened = places, news, on_opened
        self._read: dict[Path, tuple[str, TaskQueue]] = {}
        self._read_at: int | None = None
        self._by_name: dict[str, TaskQueue] = {}
        self._by_address: dict[str, tuple[TaskQueue, GatewayAgent]] = {}

    def all(self) -> dict[str, TaskQueue]:
        self._refresh()
        return self._by_name

    def named(self, workspace: str) -> TaskQueue:
        if (queue := self.all().get(workspace)) is None:
            raise OperationFailed(
                f"The task service cannot open the queue of {workspace}.",
                f"Run `kbfleet apply`, or read `journalctl -u kb-tasks@{self._places.fleet}` on the node.",
            )
        return queue

    def at(self, address: str) -> tuple[TaskQueue, GatewayAgent] | None:
        self._refresh()
        with suppress(KeyError, FileNotFoundError):
            queue, agent = self._by_address[address]
            exports = self._places.exports / f"kbfleet-{queue.description.name}.exports"
            if f" {address}(" in exports.read_text():
                return queue, agent
        return None

    def _refresh(self) -> None:
        """Descriptions are renamed into place, so one look at their folder tells whether any has changed."""
        changed_at = self._places.descriptions.stat().st_mtime_ns
        if changed_at == self._read_at:
            return
        is_whole = abs(time.time() - changed_at / 1e9) > _CLOCK_SECONDS
        before, self._read = self._read, {}
        by_volume = {queue.description.volume: queue for _, queue in before.values()}
        for file in self._places.descriptions.glob("*.json"):
            try:
                seen = stamp(file.stat())
                is_same = file in before and before[file][0] == seen
                self._read[file] = before[file] if is_same else (seen, self._open(file, by_volume))
            except (OSError, ValueError, sqlite3.Error) as error:
                log.error("cannot open the queue that %s describes: %s", file, error)
        queues = [queue for _, queue in self._read.values()]
        self._by_name = {queue.description.name: queue for queue in queues}
        self._by_address = {one.address: (queue, one) for queue in queues for one in queue.description.agents}
        self._read_at = changed_at if is_whole else None

    def _open(self, file: Path, by_volume: dict[str, TaskQueue]) -> TaskQueue:
        description = QueueDescription.from_dict(json.loads(file.read_bytes()))
        if queue := by_volume.get(description.volume):
            queue.description = description
        else:
            queue = TaskQueue(self._places.queues / description.volume, description, self._news)
            by_volume[description.volume] = queue
            self._on_opened(queue)
        queue.hold_orphans()
        queue.make_room()
        self._news.tell(queue)
        return queue
