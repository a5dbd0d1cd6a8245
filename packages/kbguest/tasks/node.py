"""The worker's calls to the task service. Each is repeated until the node answers."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import urlsplit

from kbwire.tasks import MAX_RESULT_BYTES
from kbwire.tasks.orders import LOG_PIECE_BYTES, Ending, LogReceipt, Order, WorkRequest

T = TypeVar("T")
HEARTBEAT_SECONDS = 1.0
_CALL_SECONDS = 60
_LONGEST_PAUSE = 2.0
_STOPPING_SECONDS = 15  # for which it keeps trying while the VM shuts down


class TaskGone(Exception):
    """The node has ended this task, or the VM is shutting down and the node does not answer."""


class _Unanswered(Exception):
    pass


class TaskService:
    def __init__(self, url: str, stopping: threading.Event) -> None:
        self._address, self._stopping = urlsplit(url).netloc, stopping

    def take(self, boot: str) -> Order | None:
        """Ask once, since the worker has things to check before it asks again."""
        try:
            answer = self._once("POST", "/take", WorkRequest(boot).to_json().encode(), _whole)
        except _Unanswered:
            self._stopping.wait(HEARTBEAT_SECONDS / 2)
            return None
        return Order.from_dict(json.loads(answer)) if answer else None

    def download(self, order: Order, part: str, file: Path) -> None:
        def save(answer: HTTPResponse) -> None:
            with file.open("wb") as output:
                while piece := _from_network(answer.read, 1 << 18):
                    output.write(piece)
            if answer.length:
                raise _Unanswered

        self._call("GET", f"/tasks/{order.key}/{part}", b"", save)

    def send_log(self, order: Order, offset: int, piece: bytes) -> LogReceipt:
        answer = self._call("POST", f"/tasks/{order.key}/log?offset={offset}", piece, _whole)
        return LogReceipt.from_dict(json.loads(answer))

    def upload(self, order: Order, part: str, file: Path) -> None:
        with file.open("rb") as source:
            self._call("PUT", f"/tasks/{order.key}/{part}", source, _whole)

    def end(self, order: Order, ending: Ending) -> bool:
        """Return False if the node lacks some of the log, which it may after a power cut."""
        path = f"/tasks/{order.key}/end"
        return self._call("POST", path, ending.to_json().encode(), lambda answer: answer.status != 409)

    def _call(self, method: str, path: str, body: bytes | IO[bytes], read: Callable[[HTTPResponse], T]) -> T:
        pause, deadline = 0.05, None
        while True:
            with suppress(_Unanswered):
                return self._once(method, path, body, read)
            if self._stopping.is_set():
                deadline = deadline or time.monotonic() + _STOPPING_SECONDS
                if time.monotonic() > deadline:
                    raise TaskGone
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))

    def _once(self, method: str, path: str, body: bytes | IO[bytes], read: Callable[[HTTPResponse], T]) -> T:
        size = len(body) if isinstance(body, bytes) else body.seek(0, 2)
        if not isinstance(body, bytes):
            body.seek(0)
        with closing(HTTPConnection(self._address, timeout=_CALL_SECONDS, blocksize=1 << 18)) as connection:
            _from_network(connection.request, method, path, body, {"Content-Length": str(size)})
            answer = _from_network(connection.getresponse)
            if answer.status == 410:
                raise TaskGone
            if answer.status not in (200, 204, 409):
                raise _Unanswered
            return read(answer)


class LogSender:
    """Sends a task's log as it grows. Each call also tells the node that the task is alive."""

    def __init__(self, service: TaskService, order: Order, log: Path) -> None:
        self._service, self._order, self._log = service, order, log
        self._offset, self._sending, self._closing = 0, threading.Lock(), threading.Event()
        self.is_cancelled = self.is_gone = False
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def flush(self) -> int:
        """Send what the node lacks, and return the log's size."""
        with self._sending:
            while True:
                with self._log.open("rb") as file:
                    size = min(file.seek(0, 2), MAX_RESULT_BYTES)
                    file.seek(self._offset)
                    receipt = self._service.send_log(self._order, self._offset, file.read(LOG_PIECE_BYTES))
                is_stuck, self._offset = receipt.size == self._offset, receipt.size
                self.is_cancelled = receipt.is_cancelled
                if self._offset >= size:
                    return size
                time.sleep(HEARTBEAT_SECONDS * is_stuck)  # the node's disk is full

    def close(self) -> None:
        self._closing.set()

    def _keep_sending(self) -> None:
        try:
            while not self._closing.wait(HEARTBEAT_SECONDS):
                self.flush()
        except (TaskGone, FileNotFoundError):
            self.is_gone = True


def _whole(answer: HTTPResponse) -> bytes:
    return _from_network(answer.read)


def _from_network(call: Callable[..., T], *arguments: object) -> T:
    """Tell the network's errors, after which a call is repeated, from those of the VM's own disk."""
    try:
        return call(*arguments)
    except (OSError, HTTPException):
        raise _Unanswered from None
