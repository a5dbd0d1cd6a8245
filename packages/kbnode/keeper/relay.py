"""Joins standard input and output to a running keeper, as root for an operator or as a person's account.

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
from kbwire.errors import Refused

VERSION = 1
PEOPLE_OPERATIONS = ("heads", "absent-folders", "forgotten", "past-versions", "rename", "submit", "fetch")
_START_DEADLINE = 120.0
_CHUNK = 1 << 16


def socket_path(workspace: str) -> Path:
    return Path(os.environ.get("KB_KEEPER_RUN", "/run/kb-keeper"), workspace, "control.sock")


def call(workspace: str, operation: str, person: str | None = None) -> None:
    try:
        connection = connect(workspace, operation, person)
    except OperationFailed as error:
        if operation == "fetch":  # Git would not understand a reply
            raise
        print(json.dumps({"release": __version__, "error": str(error), "hint": error.hint, "refused": False}))
        return
    with connection:
        threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
        # A keeper that refuses a request closes without reading all of it; its reply has come first.
        with contextlib.suppress(ConnectionResetError), open(1, "wb", closefd=False) as output:
            while chunk := connection.recv(_CHUNK):
                output.write(chunk)
                output.flush()


def gate(workspace: str, person: str) -> None:
    """Serve the forced command behind a person's key, which is all that the key can do."""
    asked = os.environ.get("SSH_ORIGINAL_COMMAND", "")
    operation = "fetch" if asked.startswith("git-upload-pack ") else asked
    if operation not in PEOPLE_OPERATIONS:
        raise Refused(
            f"This key only syncs the vault of {workspace}.", f"Run `kbfleet vault sync {workspace} DIR`."
        )
    call(workspace, operation, person)


def connect(workspace: str, operation: str, person: str | None = None) -> socket.socket:
    path = socket_path(workspace)
    deadline = time.monotonic() + _START_DEADLINE
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(path))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            # systemd makes the socket's folder when it starts the keeper, and removes it on a stop.
            if not path.parent.exists() or time.monotonic() > deadline:
                raise OperationFailed(
                    f"The keeper of {workspace} is not running.",
                    f"Run `kbfleet apply`, or read `journalctl -u kb-keeper@{workspace}` on the node.",
                ) from None
            time.sleep(0.2)
            continue
        header = {"version": VERSION, "operation": operation, "person": person}
        connection.sendall(json.dumps(header).encode() + b"\n")
        return connection


def _send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while chunk := os.read(0, _CHUNK):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)
