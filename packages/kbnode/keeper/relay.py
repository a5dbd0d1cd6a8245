"""Reaches a running keeper, as root for an operator or as a person's account."""

import os
import socket

from kbnode import relay
from kbvault.errors import OperationFailed
from kbwire.errors import Refused

PEOPLE_OPERATIONS = ("heads", "absent-folders", "forgotten", "past-versions", "rename", "submit", "fetch")


def connect(workspace: str, operation: str, person: str | None = None) -> socket.socket:
    path, opening = relay.keeper_socket(workspace), relay.header(operation, person)
    return relay.connect(path, opening, relay.keeper_not_running(workspace))


def call(workspace: str, operation: str, person: str | None = None) -> None:
    try:
        relay.join(connect(workspace, operation, person))
    except OperationFailed as error:
        if operation == "fetch":  # Git would not understand a reply
            raise
        relay.reply_with(error)


def gate(workspace: str, person: str) -> None:
    """Serve the forced command behind a person's key, which is all that the key can do."""
    asked = os.environ.get("SSH_ORIGINAL_COMMAND", "")
    operation = "fetch" if asked.startswith("git-upload-pack ") else asked
    if operation not in PEOPLE_OPERATIONS:
        raise Refused(
            f"This key only syncs the vault of {workspace}.", f"Run `kbfleet vault sync {workspace} DIR`."
        )
    call(workspace, operation, person)
