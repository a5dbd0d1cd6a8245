"""Answers DNS questions about the lab's few names."""

import socket
import struct
from contextlib import suppress

from kblab.vms import addresses

HEADER_SIZE = 12
ADDRESS_QUESTION = struct.pack("!HH", 1, 1)  # type A, class IN
ANSWERED, NO_SUCH_NAME = 0x8580, 0x8583


def serve(listener: socket.socket) -> None:
    while True:
        query, sender = listener.recvfrom(4096)
        if reply := answer(query):
            with suppress(OSError):
                listener.sendto(reply, sender)


def answer(query: bytes) -> bytes | None:
    """The reply to a query, or None if it is not one."""
    labels, position = [], HEADER_SIZE
    while position < len(query) and (length := query[position]):
        labels.append(query[position + 1 : position + 1 + length].decode("latin-1"))
        position += 1 + length
    end = position + 5
    if end > len(query):
        return None
    address = addresses.NAMES.get(".".join(labels).lower())
    record = b""
    if address and query[end - 4 : end] == ADDRESS_QUESTION:
        name_of_the_question = b"\xc0\x0c"
        record = (
            name_of_the_question + ADDRESS_QUESTION + struct.pack("!IH", 60, 4) + socket.inet_aton(address)
        )
    header = struct.pack("!HHHHH", ANSWERED if address else NO_SUCH_NAME, 1, bool(record), 0, 0)
    return query[:2] + header + query[HEADER_SIZE:end] + record
