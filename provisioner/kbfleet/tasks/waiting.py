"""Lets any number of threads wait for their tasks on one request, since SSH allows few at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from kbwire.tasks.messages import StateChange

Listen = Callable[[int], Sequence[StateChange]]


class SharedListener:
    """For one node. Whoever finds no request under way makes the next, and all others hear its answer."""

    def __init__(self, listen: Listen) -> None:
        self._listen, self._lock = listen, threading.Lock()
        self._request: tuple[int, Future[Sequence[StateChange]]] | None = None

    def await_change(self, workspace: str, task_id: str, after: int) -> None:
        """Return when that task may have changed since the stamp `after`."""
        while True:
            with self._lock:
                is_mine = self._request is None or self._request[1].done()
                if is_mine or self._request is None:
                    self._request = after, Future()
                start, answer = self._request
            if is_mine:
                try:
                    answer.set_result(self._listen(start))
                finally:
                    if not answer.done():
                        answer.set_result([])
            if after < start or not (changes := answer.result()):
                return
            if any((one.workspace, one.id) == (workspace, task_id) and one.stamp > after for one in changes):
                return
            after = max(after, changes[-1].stamp)
