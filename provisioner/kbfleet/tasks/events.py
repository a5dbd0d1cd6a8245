"""The changes of tasks' states, from one workspace or from every node.

A cursor names the last change that was seen on each node.
"""

import heapq
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from queue import Queue

from kbfleet.errors import UsageError
from kbfleet.tasks.routing import QueueRouter, patiently
from kbfleet.vaults.keeper_client import NoQueue
from kbwire.tasks.messages import ListChanges, StateChange

LISTEN_SECONDS = 50
_NO_QUEUE_SECONDS = 5
_PLACE = re.compile(r"([\w.-]+):([0-9]{1,18})", re.ASCII)
_Read = Callable[[int, float], tuple[str, list[StateChange]]]  # with the node that answered


@dataclass(frozen=True)
class TaskEvent:
    cursor: str
    time: float
    workspace: str
    id: str
    agent: str
    state: str


def read_events(router: QueueRouter, workspace: str, after: str, *, follow: bool) -> Iterator[TaskEvent]:
    seen = _parse(after)
    sources: dict[str, _Read]
    if workspace:
        # A queue's stamps keep rising when it moves to another node.
        sources = {"": partial(_read_workspace, router, workspace)}
        start = {"": seen.get(router.node_of(workspace), max(seen.values(), default=0))}
    else:
        sources = {node: partial(_read_node, router, node) for node in router.nodes()}
        start = {node: seen.get(node, 0) for node in sources}

    def event(node: str, change: StateChange) -> TaskEvent:
        if workspace:
            seen.clear()
        seen[node] = start["" if workspace else node] = change.stamp
        cursor = ",".join(f"{name}:{stamp}" for name, stamp in sorted(seen.items()))
        return TaskEvent(cursor, change.stamp / 1e6, change.workspace, change.id, change.agent, change.state)

    if follow:
        sources = {name: patiently(read) for name, read in sources.items()}
    past = (_changes(read, start[name], wait=0) for name, read in sources.items())
    for node, change in heapq.merge(*past, key=lambda found: found[1].stamp):
        yield event(node, change)
    if follow:
        streams = [_changes(read, start[name], LISTEN_SECONDS) for name, read in sources.items()]
        for node, change in streams[0] if len(streams) == 1 else _interleaved(streams):
            yield event(node, change)


def _parse(cursor: str) -> dict[str, int]:
    places = [_PLACE.fullmatch(part.strip()) for part in cursor.split(",")] if cursor else []
    if not all(places):
        raise UsageError(f"{cursor[:100]!r} is not a cursor.", "Copy the `cursor` of an event.")
    return {place[1]: int(place[2]) for place in places if place}


def _read_workspace(
    router: QueueRouter, workspace: str, after: int, wait: float
) -> tuple[str, list[StateChange]]:
    changes = router.ask(workspace, lambda client: client.call(ListChanges(workspace, after, wait)))
    return router.node_of(workspace), changes


def _read_node(router: QueueRouter, node: str, after: int, wait: float) -> tuple[str, list[StateChange]]:
    return node, router.client(node).call(ListChanges("", after, wait))


def _changes(read: _Read, after: int, wait: float) -> Iterator[tuple[str, StateChange]]:
    """With no `wait`, it ends with the last change that there is."""
    while True:
        try:
            node, changes = read(after, wait)
        except NoQueue:
            node, changes = "", []
            time.sleep(min(wait, _NO_QUEUE_SECONDS))
        if not (changes or wait):
            return
        for change in changes:
            after = change.stamp
            yield node, change


def _interleaved(streams: list[Iterator[tuple[str, StateChange]]]) -> Iterator[tuple[str, StateChange]]:
    arrived = Queue[tuple[str, StateChange] | Exception](1)

    def pass_on(stream: Iterator[tuple[str, StateChange]]) -> None:
        try:
            for found in stream:
                arrived.put(found)
        except Exception as error:
            arrived.put(error)

    for stream in streams:
        threading.Thread(target=pass_on, args=(stream,), daemon=True).start()
    while not isinstance(found := arrived.get(), Exception):
        yield found
    raise found
