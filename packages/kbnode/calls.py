"""A request from root on the node to one of its services."""

import shutil
import socket
from typing import IO

from kbwire.codec import decode_reply, encode_request
from kbwire.requests import Reply, WireRequest


def call(connection: socket.socket, request: WireRequest[Reply], body: IO[bytes] | None = None) -> Reply:
    """Send a request, and copy what follows its reply to `body`."""
    with connection, connection.makefile("rb") as reader:
        connection.sendall(encode_request(request))
        reply = decode_reply(request, reader.readline())
        if body:
            shutil.copyfileobj(reader, body)
    return reply
