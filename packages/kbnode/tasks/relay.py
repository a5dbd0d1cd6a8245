"""Reaches the running task service, as root."""

import socket

from kbnode import relay
from kbnode.tasks.places import TaskPlaces
from kbvault.errors import OperationFailed


def connect(places: TaskPlaces, operation: str) -> socket.socket:
    not_running = OperationFailed(
        "The task service is not running.",
        f"Run `kbfleet apply`, or read `journalctl -u kb-tasks@{places.fleet}` on the node.",
    )
    return relay.connect(places.socket, relay.header(operation), not_running)
