"""The keeper's socket. Whatever operators and people ask for is done here, inside the sandbox."""

import errno
import logging
import os
import select
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from kbnode import acl
from kbnode.keeper import relay
from kbnode.keeper.sandbox.control.exchange import Exchange
from kbnode.keeper.sandbox.control.operations import Operations
from kbnode.keeper.workspace import Workspace
from kbvault.errors import OperationFailed, VaultError
from kbwire.errors import Refused, WireError
from kbwire.keeper.messages import FindTask, RecordRun
from kbwire.tasks import SERVICE_UID

log = logging.getLogger(__name__)
_MOST_AT_ONCE = 32
_SILENCE_SECONDS = 300.0


class ControlServer:
    def __init__(self, workspace: Workspace, operations: Operations, path: Path) -> None:
        self._workspace = workspace
        self._operations = operations
        self._path = path
        self._places = threading.Semaphore(_MOST_AT_ONCE)
        self._people_places = threading.Semaphore(_MOST_AT_ONCE // 2)
        self._listener = socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        self._listener.bind(str(path))
        path.chmod(0o660)
        acl.admit_task_service(path)
        self._listener.listen(128)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            select.select([self._listener], [], [])
            with suppress(OSError):
                connection, _address = self._listener.accept()
                self._places.acquire()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        # Requests under way get their answers.
        for _ in range(_MOST_AT_ONCE):
            self._places.acquire()
        self._listener.close()

    def wake(self) -> None:
        self._path.unlink(missing_ok=True)
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with suppress(OSError), connection, closing(Exchange(connection)) as exchange:
                connection.settimeout(_SILENCE_SECONDS)
                self._answer(exchange, _peer_uid(connection))
        finally:
            self._places.release()

    def _answer(self, exchange: Exchange, uid: int) -> None:
        try:
            kind = exchange.read_header()
            self._check_rights(kind.operation, exchange.person, uid)
            with self._place_for_person() if exchange.person else nullcontext():
                self._operations.perform(exchange.read_request(kind), exchange)
        except (VaultError, WireError) as error:
            exchange.fail(error)
        except UnicodeEncodeError as error:
            log.exception("a request was not understood")
            exchange.fail(Refused(f"The keeper did not understand the request: {error!r}."))
        except Exception as error:
            log.exception("a request failed")
            full = isinstance(error, OSError) and error.errno == errno.ENOSPC
            hint = f"Read `journalctl -u kb-keeper@{self._workspace.name}` on the node."
            what = f"The keeper failed: {type(error).__name__}: {error}."
            exchange.fail(OperationFailed(what, "Make room, then retry." if full else hint))

    @contextmanager
    def _place_for_person(self) -> Iterator[None]:
        """People share a part of the places, so that they can never shut the operator out."""
        if not self._people_places.acquire(blocking=False):
            raise OperationFailed("Too many syncs of this vault are running.", "Try again in a moment.")
        try:
            yield
        finally:
            self._people_places.release()

    def _check_rights(self, operation: str, person: str | None, uid: int) -> None:
        if person is None and uid in (0, os.geteuid()):
            return
        if uid == SERVICE_UID and operation in (RecordRun.operation, FindTask.operation):
            return
        listed = any(person == known.name for known in self._workspace.people)
        if uid == SERVICE_UID or not listed or operation not in relay.PEOPLE_OPERATIONS:
            raise Refused("This key is not allowed to do that.", "Ask the fleet's operator.")


def _peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])
