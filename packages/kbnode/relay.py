"""Joins standard input and output to a service's socket.

It parses nothing that passes through, and imports little: every operator command starts it.
"""

import contextlib
import json
import os
import socket
import threading
import time
from pathlib import Path

from kbvault.errors import OperationFailed
from kbwire import __version__

VERSION = 1
_START_DEADLINE = 120.0
_CHUNK = 1 << 16


def keeper_socket(workspace: str) -> Path:
    return Path(os.environ.get("KB_KEEPER_RUN", "/run/kb-keeper"), workspace, "control.sock")


def keeper_not_running(workspace: str) -> OperationFailed:
    return OperationFailed(
        f"The keeper of {workspace} is not running.",
        f"Run `kbfleet apply`, or read `journalctl -u kb-keeper@{workspace}` on the node.",
    )


def header(operation: str, person: str | None = None) -> bytes:
    return json.dumps({"version": VERSION, "operation": operation, "person": person}).encode() + b"\n"


def connect(path: Path, opening: bytes, not_running: OperationFailed) -> socket.socket:
    deadline = time.monotonic() + _START_DEADLINE
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            # systemd makes the socket's folder when it starts the service, and removes it on a stop.
            if not path.parent.exists() or time.monotonic() > deadline:
                raise not_running from None
            time.sleep(0.2)
            continue
        connection.sendall(opening)
        return connection


def reply_with(error: OperationFailed) -> None:
    print(json.dumps({"release": __version__, "error": str(error), "hint": error.hint, "refused": False}))


def join(connection: socket.socket) -> None:
    with connection:
        threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
        # A service that refuses a request closes without reading all of it; its reply has come first.
        with contextlib.suppress(ConnectionResetError), open(1, "wb", closefd=False) as output:
            while chunk := connection.recv(_CHUNK):
                output.write(chunk)
                output.flush()


def _send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, _CHUNK):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)
