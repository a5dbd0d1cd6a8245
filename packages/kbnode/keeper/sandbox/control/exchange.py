"""One request to the keeper and its reply."""

import shutil
import socket
from typing import IO, Any

from kbnode import relay
from kbvault.errors import VaultError
from kbwire.codec import decode_request, encode_failure, encode_reply, parse_object
from kbwire.errors import Refused, WireError
from kbwire.keeper.messages import Body, Fetch, KeeperRequest
from kbwire.requests import Reply, WireRequest

LONGEST_LINE = 16 * 1024 * 1024


class Exchange:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.reader = connection.makefile("rb")
        self.writer = connection.makefile("wb")
        self.person: str | None = None
        self._replied = False

    def close(self) -> None:
        self.reader.close()
        self.writer.close()

    def read_header(self) -> type[KeeperRequest[Any]]:
        """Learn what is asked, and by whom. Unbuffered, since Git may be handed the socket next."""
        line = b""
        while not line.endswith(b"\n") and len(line) < 1024 and (byte := self.connection.recv(1)):
            line += byte
        header = parse_object(line)
        operation, self.person = header.get("operation"), header.get("person")
        if header.get("version") != relay.VERSION or str(operation) not in KeeperRequest.kinds:
            raise Refused(f"This keeper cannot do {operation!r}.", "`kbfleet apply` upgrades it.")
        kind: type[KeeperRequest[Any]] = KeeperRequest.kinds[str(operation)]
        return kind

    def read_request(self, kind: type[KeeperRequest[Any]]) -> WireRequest[Any]:
        if kind is Fetch:  # Git says no release, but its caller has just asked for the heads
            return Fetch()
        return decode_request(kind, lambda: self.reader.readline(LONGEST_LINE))

    def reply(self, request: KeeperRequest[Reply], result: Reply) -> None:
        """Send the result. `request` is there for mypy, which checks that the two belong together."""
        self._send(encode_reply(result))

    def reply_with_file(self, file: IO[bytes]) -> None:
        self._send(encode_reply(Body(file.tell())))
        file.seek(0)
        shutil.copyfileobj(file, self.writer)

    def fail(self, error: VaultError | WireError) -> None:
        if not self._replied:
            self._send(encode_failure(error, error.hint))

    def _send(self, line: bytes) -> None:
        self._replied = True
        self.writer.write(line)
        self.writer.flush()
